// The controller of datas.hpp.
#include "server/policy/datas.hpp"

#include <algorithm>

namespace harrow::server::policy {
namespace {

constexpr double rise_above = 1.25;  // Times the target.
constexpr double fall_below = 0.5;
constexpr Seconds fall_after{2};
constexpr int fall_after_samples = 6;  // Slow collections are few, and two low ones in a row are mere chance.
constexpr Seconds fall_surely_after{5};
constexpr Seconds shortest_tick{0.5};              // A shorter look at the allocation rate is noise.
constexpr Bytes nominal_gen0_per_heap = 32 * mib;  // Past this, another worker is cheaper than more memory.
constexpr double rate_per_heap = 1024.0 * mib;     // Past this, threads that share a heap queue for it.

// The fewest heaps that keep the parallel part of pauses under `slack` times the target. It does not depend on the
// present count or budget, so the two decisions cannot chase each other.
int heaps_needed(const YoungCost& cost, const DatasBounds& bounds, double slack) {
  const Bytes most_gen0 = fit_gen0({unbounded}, bounds.room, cost.survival).value;
  int heaps = std::max(bounds.min_heaps, 1);
  for (; heaps < bounds.max_heaps; ++heaps) {
    const Bytes gen0 = std::min(static_cast<Bytes>(heaps) * nominal_gen0_per_heap, most_gen0);
    const double pause_share = cost.work(gen0).count() / heaps * cost.rate / static_cast<double>(gen0);
    const bool crowded = slack * (heaps - 1) < cost.threads - 1 && cost.rate > slack * rate_per_heap * heaps;
    // More workers meet a pause target at less cost than a gen0 that is smaller still.
    const bool late =
        bounds.pause.strict && cost.rate > 0 && cost.work(least_gen0_per_heap) / heaps > slack * bounds.pause.most;
    if (pause_share <= slack * bounds.target_share && !crowded && !late) break;
  }
  return heaps;
}

void follow_load(Datas& state, Seconds elapsed, const DatasBounds& bounds) {
  const int needed = heaps_needed(state.cost, bounds, 1);
  if (heaps_needed(state.cost, bounds, rise_above) > state.heaps.value) {
    state.heaps = {needed, "the load needs more heaps"};
  } else if (heaps_needed(state.cost, bounds, fall_below) < state.heaps.value) {
    // The first interval may have been busy for most of its length.
    if (state.low_samples++ > 0) state.low_for += elapsed;
    // What the load needed while it was still falling says nothing of the present.
    state.low_heaps = needed <= state.low_heaps / 2 ? needed : std::max(state.low_heaps, needed);
    if (state.low_for < (state.low_samples >= fall_after_samples ? fall_after : fall_surely_after)) return;
    state.heaps = {state.low_heaps, "the load has stayed low"};
  }
  state.low_for = {};
  state.low_samples = 0;
  state.low_heaps = 0;
}

void forget_ticks(Datas& state) {
  state.ticked = {};
  state.ticked_bytes = 0;
}

void apply_bounds(Datas& state, const DatasBounds& bounds) {
  const int most = std::max({bounds.max_heaps, bounds.min_heaps, 1});
  if (state.heaps.value > most) state.heaps = {most, "fewer heaps are allowed"};
  if (state.heaps.value < bounds.min_heaps) state.heaps = {bounds.min_heaps, "the heap count is set"};
}

void set_budget(Datas& state, const DatasBounds& bounds) {
  const auto wanted = gen0_budget({.cost = state.cost,
                                   .heaps = state.heaps.value,
                                   .live = bounds.live,
                                   .present = state.wanted_gen0,
                                   .target_share = bounds.target_share,
                                   .pause = bounds.pause});
  state.wanted_gen0 = wanted.value;
  state.gen0 = fit_gen0(wanted, bounds.room, state.cost.survival);
}

}  // namespace

Datas initial_datas(const DatasBounds& bounds) { return datas_at_tick({}, {}, 0, bounds); }

Datas datas_after_collection(Datas state, const YoungSample& sample, const DatasBounds& bounds) {
  state.cost = observe(state.cost, sample);
  apply_bounds(state, bounds);
  follow_load(state, std::max(sample.interval - state.ticked, Seconds{}), bounds);
  forget_ticks(state);
  set_budget(state, bounds);
  return state;
}

Datas datas_at_tick(Datas state, Seconds since_collection, Bytes allocated, const DatasBounds& bounds) {
  apply_bounds(state, bounds);
  if (since_collection < state.ticked) forget_ticks(state);  // A full collection came between.
  const Seconds elapsed = since_collection - state.ticked;
  if (elapsed >= shortest_tick) {
    // Only a clear fall counts, or the ticks would drag a noisy average down.
    const double rate = rate_of(less_or_zero(allocated, state.ticked_bytes), elapsed);
    if (rate <= state.cost.rate / 2) {
      state.cost.rate = rate;
      state.low_samples = fall_after_samples;  // The clock has seen it, so it is no accident of sampling.
    }
    follow_load(state, elapsed, bounds);
    state.ticked = since_collection;
    state.ticked_bytes = allocated;
  }
  set_budget(state, bounds);
  return state;
}

}  // namespace harrow::server::policy
