// OpenMetrics and Prometheus's format name a counter's family differently, and each refuses the other's way. So what
// only grows is given as a summary over collections, which both write alike.
#include "server/events/metrics.hpp"

#include <spdlog/fmt/fmt.h>

#include <algorithm>
#include <iterator>

namespace harrow::server {

void Metrics::add(const CollectionRecord& record) noexcept {
  Pauses& pauses = by_generation_[record.generation];
  const double seconds = std::chrono::duration<double>(record.pause).count();
  pauses.buckets[std::lower_bound(bounds.begin(), bounds.end(), seconds) - bounds.begin()].fetch_add(1);
  pauses.nanoseconds.fetch_add(record.pause.count());
  suspension_.fetch_add(record.phases.suspend.count());
  allocated_.fetch_add(record.allocated_bytes);
  promoted_.fetch_add(record.promoted_bytes);
  rescues_.fetch_add(record.blame.rescues);
}

std::string Metrics::text(const Statistics& now, const std::optional<CollectionRecord>& last,
                          std::uint64_t dropped_events) const {
  std::string text;
  const auto out = std::back_inserter(text);
  const auto family = [&](std::string_view name, std::string_view type, std::string_view help) {
    fmt::format_to(out, "# TYPE harrow_{0} {1}\n# HELP harrow_{0} {2}\n", name, type, help);
  };
  const auto gauge = [&](std::string_view name, std::string_view help, std::uint64_t value) {
    family(name, "gauge", help);
    fmt::format_to(out, "harrow_{} {}\n", name, value);
  };
  const auto seconds = [](std::int64_t nanoseconds) { return static_cast<double>(nanoseconds) / 1e9; };

  std::uint64_t collections = 0;
  family("pause_seconds", "histogram", "The pause of each collection, by the oldest generation collected.");
  for (int generation = 0; generation < 3; ++generation) {
    const Pauses& pauses = by_generation_[generation];
    std::uint64_t count = 0;
    for (std::size_t bucket = 0; bucket <= bounds.size(); ++bucket) {
      count += pauses.buckets[bucket].load();
      fmt::format_to(out, "harrow_pause_seconds_bucket{{generation=\"{}\",le=\"{}\"}} {}\n", generation,
                     bucket < bounds.size() ? fmt::format("{:#}", bounds[bucket]) : "+Inf", count);
    }
    fmt::format_to(out,
                   "harrow_pause_seconds_count{{generation=\"{0}\"}} {1}\n"
                   "harrow_pause_seconds_sum{{generation=\"{0}\"}} {2}\n",
                   generation, count, seconds(pauses.nanoseconds.load()));
    collections += count;
  }
  const auto summary = [&](std::string_view name, std::string_view help, auto sum) {
    family(name, "summary", help);
    fmt::format_to(out, "harrow_{0}_count {1}\nharrow_{0}_sum {2}\n", name, collections, sum);
  };
  summary("suspension_seconds", "The time taken to stop the program's threads.", seconds(suspension_.load()));
  summary("allocated_bytes", "Allocation between collections.", allocated_.load());
  summary("promoted_bytes", "What collections moved into gen2.", promoted_.load());
  summary("rescues", "Threads that lost their CPU in a pause and were moved to another.", rescues_.load());

  const CollectionRecord record = last.value_or(CollectionRecord{});
  const HeapSizes& sizes = record.after;
  family("space_bytes", "gauge", "The size of each space after the last collection, gaps included.");
  for (const auto& [name, space] : {std::pair{"gen0", sizes.gen0},
                                    {"gen1", sizes.gen1},
                                    {"gen2", sizes.gen2},
                                    {"large", sizes.large},
                                    {"pinned", sizes.pinned}}) {
    fmt::format_to(out, "harrow_space_bytes{{space=\"{}\"}} {}\n", name, space.size);
  }
  gauge("fragmentation_bytes", "The gaps between objects after the last collection.", sizes.fragmentation());
  gauge("heap_bytes", "Memory in objects, dead ones included.", now.heap_bytes);
  gauge("committed_bytes", "Memory that the heap holds, side tables included.", now.committed_bytes);
  gauge("limit_bytes", "The hard limit in force, or 0.", now.hard_limit);
  gauge("heaps", "The heaps in use.", now.heaps);
  gauge("pinned_objects", "Objects that the last collection could not move.", record.pinned_objects);
  gauge("pending_finalizers", "Finalizers that were queued after the last collection.", record.finalizers_pending);
  gauge("dropped_events", "Events that subscribers and traces have lost.", dropped_events);
  return text + "# EOF\n";
}

}  // namespace harrow::server
