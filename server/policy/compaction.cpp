// The rules of compaction.hpp. The scarcer memory is, the denser the regions that are worth moving.
#include "server/policy/compaction.hpp"

#include <algorithm>

#include "server/policy/budgets.hpp"

namespace harrow::server::policy {
namespace {

double waste_allowed(int conserve) { return 1 - std::min(conserve, 9) / 10.0; }

// The live share from which regions stay put; zero to sweep.
Decision<double> choose_dense_share(const CompactionSnapshot& snapshot) {
  if (snapshot.requested) return {1, "compaction was asked for"};
  const Bytes garbage = less_or_zero(snapshot.small_size, snapshot.small_live);
  const double waste = share(garbage, snapshot.small_size);
  if (garbage < least_budget) return {0, "compacting would not free a region"};
  if (garbage > snapshot.room) return {1, "the gaps are larger than the room that is left"};
  if (snapshot.pressure == Pressure::very_high && waste >= 0.02) return {0.98, "memory load is very high"};
  if (snapshot.pressure == Pressure::high && waste >= 0.05) return {0.95, "memory load is high"};
  if (snapshot.idle && waste >= 0.05) return {0.95, "the process is idle, so memory matters more than the pause"};
  if (garbage > snapshot.room / 4 && waste >= 0.05) return {0.95, "the gaps are large beside the room that is left"};
  if (const double allowed = waste_allowed(snapshot.conserve) / 2; snapshot.conserve > 0 && waste >= allowed) {
    return {std::max(1 - allowed / 2, 0.85), "memory is to be conserved"};
  }
  if (waste >= 0.25) return {0.85, "a quarter of the small regions is garbage"};
  return {0, "the regions are dense"};
}

}  // namespace

Compaction choose_compaction(const CompactionSnapshot& snapshot) {
  const bool large_has_gaps = snapshot.large_fragmentation > 0;
  if (snapshot.last_resort || snapshot.trigger == Trigger::out_of_space) {
    return {.compact = true,
            .dense_share = 1,
            .compact_large = large_has_gaps,
            .thorough = true,
            .reason = "the last try before running out of memory"};
  }
  // Gaps between large objects are whole pages, which can be reused or returned. So moving them is seldom worth it.
  const bool large_is_wasteful =
      snapshot.conserve > 0 && snapshot.large_fragmentation >= 16 * mib &&
      share(snapshot.large_fragmentation, snapshot.large_size) > waste_allowed(snapshot.conserve);
  const bool compact_large = large_has_gaps && (snapshot.large_requested || large_is_wasteful);
  const auto dense = choose_dense_share(snapshot);
  return {.compact = dense.value > 0,
          .dense_share = dense.value,
          .compact_large = compact_large,
          .thorough = dense.value >= 1 && compact_large == large_has_gaps,
          .reason = dense.reason};
}

Decision<bool> provisional_mode(const ProvisionalSnapshot& snapshot) {
  if (snapshot.pressure == Pressure::normal) return {false, "memory is not short"};
  if (snapshot.gen2_size <= snapshot.heap_size / 2) return {false, "gen2 is not most of the heap"};
  if (share(snapshot.gen2_fragmentation, snapshot.gen2_size) < (snapshot.provisional ? 0.05 : 0.1)) {
    return {false, "gen2 has few holes to fill"};
  }
  return {true, "memory is short and gen2 stays fragmented"};
}

}  // namespace harrow::server::policy
