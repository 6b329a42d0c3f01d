// The diagnosis. A finding needs trouble that is both repeated and a real part of the cost, or else one very bad case,
// so that the odd slow pause of a busy machine makes none. docs/diagnosis.md lists the thresholds.
#include <spdlog/fmt/fmt.h>

#include <optional>

#include "server/report/report.hpp"

namespace harrow::report {
namespace {

using Evidence = std::optional<std::string>;

// Names the type with the most of some bytes, if any was sampled.
std::string chiefly(const Analysis& a, double TypeBytes::*bytes, std::string_view what) {
  const auto top = a.types.top(1, [&](const TypeBytes& type) { return type.*bytes; });
  if (top.empty() || top[0].second.*bytes == 0) return "";
  return fmt::format(" The type most {} is {}, at about {:.0f} MiB.", what, top[0].first, top[0].second.*bytes / mib);
}

Evidence starved_cpu(const Analysis& a) {
  const Symptom& s = a.starved;
  if (s.worst < 500 && (s.count < 20 || s.count < a.all.count / 2)) return {};
  return fmt::format(
      "In {} of {} collections a thread lost its CPU and had to be moved to another. The longest wait was "
      "{:.2f} ms{}, in collection {}.",
      s.count, a.all.count, s.worst, s.culprit >= 0 ? fmt::format(" for CPU {}", s.culprit) : "", s.worst_index);
}

Evidence slow_suspension(const Analysis& a) {
  const Symptom& s = a.slow_stops;
  if (s.worst < 1000 && (s.count < 5 || s.count < a.all.count / 20 || s.sum < a.all.pause / 4)) return {};
  return fmt::format(
      "{} of {} collections waited 10 ms or more for a thread to stop, which is {:.0f}% of all pause time. "
      "The longest wait was {:.0f} ms, for thread {} in collection {}.",
      s.count, a.all.count, 100 * ratio(s.sum, a.all.pause), s.worst, s.culprit, s.worst_index);
}

Evidence quota_throttling(const Analysis& a) {
  const Symptom& s = a.throttled;
  if (s.count < 5 || s.count < a.all.count / 20 || s.sum < a.all.pause / 4) return {};
  return fmt::format(
      "The cgroup was throttled during {} of {} collections, for up to {:.0f}% of all pause time. The worst "
      "was {:.0f} ms, in collection {}.",
      s.count, a.all.count, 100 * ratio(s.sum, a.all.pause), s.worst, s.worst_index);
}

Evidence early_promotion(const Analysis& a) {
  const Symptom& s = a.old_deaths;
  if (s.count < 3 || s.sum < 64 * mib || s.sum < a.tenured / 2 || a.tenured < a.all.allocated / 10) return {};
  // If each full collection frees only a little of gen2, its objects have lived through many.
  if (s.sum / s.count < a.live / 2) return {};
  return fmt::format(
      "Young collections promoted {:.0f} MiB, {:.0f}% of all that was allocated, and {} full collections "
      "found {:.0f} MiB of gen2 dead.{}",
      a.tenured / mib, 100 * ratio(a.tenured, a.all.allocated), s.count, s.sum / mib,
      chiefly(a, &TypeBytes::tenured, "promoted"));
}

Evidence short_lived_large_objects(const Analysis& a) {
  const Symptom& s = a.large_deaths;
  if (s.count < 5 || s.count < a.old_deaths.count / 2 || s.sum < 64 * mib || s.sum < a.large_before / 2) return {};
  return fmt::format("Large objects caused {} of {} full collections, which found {:.0f}% of them dead: {:.0f} MiB.{}",
                     s.count, a.old_deaths.count, 100 * ratio(s.sum, a.large_before), s.sum / mib,
                     chiefly(a, &TypeBytes::large, "allocated as large"));
}

Evidence pinning(const Analysis& a) {
  const Symptom& s = a.pinned;
  if (s.count < 3 || s.count < a.all.count / 4) return {};
  return fmt::format(
      "{} of {} collections met hundreds of pins and left over a quarter of the heap as gaps. Collection {} "
      "left {:.0f} MiB of gaps, with {} objects pinned.",
      s.count, a.all.count, s.worst_index, s.worst / mib, s.culprit);
}

Evidence induced_collections(const Analysis& a) {
  const Symptom& s = a.induced;
  if (s.count < 5 || s.sum < a.all.pause / 4) return {};
  return fmt::format("The program asked for {} of {} collections, which took {:.0f}% of all pause time.", s.count,
                     a.all.count, 100 * ratio(s.sum, a.all.pause));
}

Evidence near_limit(const Analysis& a) {
  const Symptom& s = a.short_of_room;
  if (s.count < 2 && s.worst < 0.75) return {};
  return fmt::format(
      "{} full collections ran short of room. After collection {}, live objects took {:.0f}% of the "
      "{:.0f} MiB that the heap may use.",
      s.count, s.worst_index, 100 * s.worst, s.culprit / mib);
}

Evidence growing_live_set(const Analysis& a) {
  if (a.rises < 3 || a.live < 1.5 * a.live_before_rises || a.live < a.live_before_rises + 32 * mib) return {};
  // A heap that fills at the start and then holds steady is only warming up.
  const auto is_early = [&](const Point& point) { return point.time <= a.last_time - a.duration() / 2; };
  const auto midway = std::find_if(a.points.rbegin(), a.points.rend(), is_early);
  if (midway != a.points.rend() && a.live < 1.1 * midway->heap.old()) return {};
  return fmt::format("{} full collections in a row each left more alive, from {:.0f} MiB to {:.0f} MiB.{}", a.rises,
                     a.live_before_rises / mib, a.live / mib, chiefly(a, &TypeBytes::tenured, "promoted"));
}

struct Rule {
  Evidence (*evidence)(const Analysis&);
  std::string_view id, title, advice;
};

// The gravest first.
constexpr std::array rules{
    Rule{near_limit, "near_limit", "The heap is close to its limit",
         "Raise HARROW_HEAP_HARD_LIMIT or the container's memory, or keep less alive; harrow::census() says what is."},
    Rule{growing_live_set, "growing_live_set", "The live set keeps growing",
         "Unless the program is still warming up, this is a leak. Compare two calls of harrow::census(), and ask "
         "harrow::path_from_root() what holds an object of the type that grows."},
    Rule{quota_throttling, "quota_throttling", "The CPU quota freezes the process in the middle of pauses",
         "Raise the container's CPU limit, give it whole CPUs instead of a quota, or lower HARROW_MAX_HEAP_COUNT."},
    Rule{slow_suspension, "slow_suspension", "Threads are slow to stop",
         "See that the thread does not block the preemption signal and that HARROW_PREEMPT_SIGNAL is not off. Put "
         "harrow::Blocking round its waits, and harrow::safepoint() in its long loops."},
    Rule{starved_cpu, "starved_cpu", "Collections wait for a CPU that something else holds",
         "Find what else runs there, such as a real-time thread or a busy neighbour. Keep GC threads off that CPU with "
         "HARROW_AFFINITIZE_RANGES, or lower HARROW_MAX_HEAP_COUNT."},
    Rule{induced_collections, "induced_collections", "The program asks for collections",
         "Remove the calls of harrow::collect(), or pass CollectionMode::optimized."},
    Rule{short_lived_large_objects, "short_lived_large_objects", "Short-lived large objects cause full collections",
         "Reuse those buffers or cut them into smaller ones. If they are under 256 KiB, raise HARROW_LOH_THRESHOLD."},
    Rule{
        early_promotion, "early_promotion", "Objects die just after they are promoted",
        "Give them time to die young, with a larger HARROW_GEN0_SIZE or HARROW_MAX_TENURING_AGE, or hold them for less "
        "long."},
    Rule{pinning, "pinning", "Pinned objects fragment the heap",
         "Release harrow::Pinned handles sooner, or allocate the objects that stay pinned together and reuse them."}};

}  // namespace

std::vector<Finding> diagnose(const Analysis& analysis) {
  std::vector<Finding> findings;
  for (const Rule& rule : rules) {
    if (Evidence evidence = rule.evidence(analysis)) findings.push_back({rule.id, rule.title, *evidence, rule.advice});
  }
  return findings;
}

}  // namespace harrow::report
