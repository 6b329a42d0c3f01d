// DATAS: the heap count and gen0 budget follow the load.
//
// The count is solved from the cost model and not searched for, so one collection under a new load is enough to reach
// it. It rises at once, since too few heaps cost latency. It falls only after the load has been low for a while, by
// the clock, and the gap between the two thresholds keeps a steady load from flapping.
#pragma once

#include "server/policy/budgets.hpp"
#include "server/policy/decision.hpp"
#include "server/policy/young_cost.hpp"

namespace harrow::server::policy {

struct DatasBounds {
  int min_heaps = 1;  // Equal to max_heaps for a fixed count; the budget still follows the load.
  int max_heaps = 1;
  double target_share = default_target_share;  // Of the time, for young pauses.
  PauseTarget pause{};
  Bytes live = 0;
  Bytes room = unbounded;  // Memory::room.
};

struct Datas {
  Decision<int> heaps{1, "starting small"};                     // The reason is that of the last change.
  Decision<Bytes> gen0{least_gen0_per_heap, "starting small"};  // Over all heaps, and fitted to the room.
  YoungCost cost{};

  // The rest is the policy's own memory.
  Bytes wanted_gen0 = 0;  // Before fitting.
  Seconds low_for{};      // How long fewer heaps would have done.
  int low_samples = 0;
  int low_heaps = 0;  // The most that were needed in that time.
  Seconds ticked{};   // How much of the present interval the ticks have seen.
  Bytes ticked_bytes = 0;
};

Datas initial_datas(const DatasBounds& bounds);

// Call after each young collection.
Datas datas_after_collection(Datas state, const YoungSample& sample, const DatasBounds& bounds);

// Call by the clock, with the time and the gen0 bytes since the last collection. It also applies changed bounds, and
// with a time of zero it does only that, as is wanted after a full collection.
Datas datas_at_tick(Datas state, Seconds since_collection, Bytes allocated, const DatasBounds& bounds);

}  // namespace harrow::server::policy
