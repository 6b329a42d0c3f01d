// Background collection: whether a full collection is one, when it must begin, how hard it works, and what it
// evacuates.
#pragma once

#include <algorithm>

#include "harrow/control.hpp"
#include "harrow/record.hpp"
#include "server/policy/decision.hpp"

namespace harrow::server::policy {

struct FullKindSnapshot {
  LatencyMode mode = LatencyMode::interactive;
  Trigger trigger = Trigger::alloc_small;
  Seconds blocking_pause{};  // Expected.
  Seconds pause_target{};
  Pressure pressure = Pressure::normal;
  bool must_compact = false;  // A last resort, provisional mode, or large objects that the program wants compacted.
  Bytes gen2_used = 0;
  Bytes gen2_gaps = 0;
};

constexpr Decision<bool> runs_in_background(const FullKindSnapshot& snapshot) {
  if (snapshot.trigger == Trigger::induced) return {false, "the program asked"};
  if (snapshot.trigger == Trigger::out_of_space || snapshot.trigger == Trigger::low_memory)
    return {false, "memory has run out"};
  if (snapshot.mode == LatencyMode::batch) return {false, "batch mode"};
  if (snapshot.mode == LatencyMode::sustained_low_latency) return {true, "sustained low latency rules out blocking"};
  if (snapshot.trigger == Trigger::idle) return {false, "nobody is waiting, and compacting frees more"};
  if (snapshot.must_compact || snapshot.pressure != Pressure::normal)
    return {false, "memory is short, and compacting frees more"};
  if (snapshot.blocking_pause <= 2 * snapshot.pause_target)
    return {false, "blocking is about as short as a young pause"};
  if (snapshot.gen2_gaps > 2 * snapshot.gen2_used + 64 * mib) return {false, "gen2 is mostly gaps"};
  return {true, "a blocking pause would be long"};
}

// How much of the old budget may be spent before a cycle begins, so that it ends about when the budget does.
// `intake` is what gen2 and the large objects gained during the last cycle.
constexpr Bytes background_start(Bytes budget, Bytes intake) {
  return budget - std::clamp(scaled(intake, 1.25), budget / 8, budget / 2);
}

enum class Pace : std::uint8_t {
  gentle,           // Workers take what time the program leaves.
  hard,             // They take their share of the CPUs.
  allocators_help,  // Threads that need more memory work too, until the cycle ends.
};

struct PaceSnapshot {
  Bytes spent = 0;
  Bytes start = 0;  // What was spent when the cycle began.
  Bytes budget = 0;
  Bytes room = unbounded;
};

// The most that may be spent before allocators must help.
constexpr Bytes background_allowance(const PaceSnapshot& snapshot) {
  return std::max(snapshot.budget, snapshot.start) + std::min(snapshot.budget / 4, snapshot.room / 2);
}

constexpr Decision<Pace> background_pace(const PaceSnapshot& snapshot) {
  if (snapshot.spent >= background_allowance(snapshot)) return {Pace::allocators_help, "the old budget is overdrawn"};
  if (2 * less_or_zero(snapshot.spent, snapshot.start) > less_or_zero(snapshot.budget, snapshot.start)) {
    return {Pace::hard, "half of the room for the cycle is gone"};
  }
  return {Pace::gentle, "the cycle is on time"};
}

// How long a pause may mark before it gives up and lets steps go on. Doubling makes sure that a cycle ends.
constexpr Seconds marking_allowance(Seconds pause_target, int failed_attempts) {
  return pause_target / 4 * static_cast<double>(1 << std::min(failed_attempts / 2, 20));
}

struct Evacuation {
  Bytes batch_bytes = 0;
  double sparse_share = 0;
  bool urgent = false;

  // The longest between batches. The program's own young collections take them too.
  [[nodiscard]] constexpr Seconds rest() const { return Seconds{urgent ? 10e-3 : 20e-3}; }
};

// `gen2_size` is that of its regions. By the time a cycle begins, promotion has refilled what it can.
constexpr Decision<Evacuation> choose_evacuation(Bytes gen2_used, Bytes gen2_size, Seconds pause_target) {
  const Bytes unused = less_or_zero(gen2_size, gen2_used);
  if (unused < 4 * mib || share(unused, gen2_size) < 0.1) return {{}, "promotion refills the gaps"};
  // Copying from memory that is out of the cache takes about 2 ms a MiB.
  const Bytes batch = std::max(scaled(mib, pause_target / Seconds{4e-3}), mib / 4);
  const double unused_share = share(unused, gen2_size);
  return {{batch, unused_share < 0.15 ? 0.5 : 0.75, unused_share > 0.2},
          "gen2 has gaps that promotion does not refill"};
}

// The next cycle drops the batches that are left. So when collections are too few to take them singly before then, as
// on a machine with no CPU to spare, each takes several: memory comes before the pause target.
constexpr int batches_to_take(int batches_left, Bytes budget_left, Bytes promoted_each) {
  return static_cast<int>(
      std::clamp(batches_left * share(promoted_each, std::max({budget_left, promoted_each, Bytes{1}})), 1.0, 8.0));
}

}  // namespace harrow::server::policy
