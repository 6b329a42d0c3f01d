// Turns Harrow's statistics and records into the figures of a result.
#include "perf/bench/heaps/harrow.hpp"

#include <algorithm>
#include <numeric>

#include "perf/bench/figures.hpp"
#include "perf/bench/process.hpp"

namespace harrow::bench::heap {
namespace {

double megabytes(std::size_t bytes) { return static_cast<double>(bytes) / (1 << 20); }
std::size_t object_bytes(const SpaceSize& space) { return space.size - space.fragmentation; }

std::uint64_t collection_count(const Statistics& totals) {
  return std::reduce(totals.collections.begin(), totals.collections.end());
}

void report_phases(const CollectionRecord& record, Result& result) {
  const PhaseTimes& phases = record.phases;
  result.add("suspend_ms", milliseconds(phases.suspend));
  result.add("roots_ms", milliseconds(phases.roots));
  result.add("mark_ms", milliseconds(phases.mark));
  result.add("weak_ms", milliseconds(phases.weak));
  result.add("plan_ms", milliseconds(phases.plan));
  result.add("relocate_ms", milliseconds(phases.relocate));
  result.add("compact_ms", milliseconds(phases.compact));
  result.add("sweep_ms", milliseconds(phases.sweep));
  result.add("plan_percent", 100 * milliseconds(phases.plan) / milliseconds(record.pause));

  const HeapSizes& sizes = record.before;
  result.add("small_mb", megabytes(object_bytes(sizes.gen0) + object_bytes(sizes.gen1) + object_bytes(sizes.gen2)));
  result.add("large_mb", megabytes(object_bytes(sizes.large)));
}

}  // namespace

// Only the latest records are kept, so they are read as the run goes.
Meter::Meter()
    : start_(statistics()),
      last_index_(collection_count(start_)),
      reader_(sample_every(std::chrono::milliseconds(100), [this] { read_new_records(); })) {}

void Meter::read_new_records() {
  for (const CollectionRecord& record : collection_records(last_index_)) {
    last_index_ = record.index;
    longest_pause_ = std::max(longest_pause_, record.pause);
  }
}

void Meter::report(Result& result) {
  const Statistics end = statistics();
  reader_ = {};
  read_new_records();
  result.add("gc_count", collection_count(end) - collection_count(start_));
  result.add("gc_old_count", end.collections[2] - start_.collections[2]);
  result.add("gc_pause_total_ms", milliseconds(end.total_pause - start_.total_pause));
  result.add("gc_pause_max_ms", milliseconds(longest_pause_));
  for (const CollectionRecord& record : collection_records(collection_count(start_))) {
    if (record.trigger == Trigger::induced) report_phases(record, result);
  }
}

}  // namespace harrow::bench::heap
