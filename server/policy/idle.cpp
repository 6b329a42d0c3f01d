// The rules of idle.hpp.
#include "server/policy/idle.hpp"

#include <algorithm>

namespace harrow::server::policy {
namespace {

constexpr double quiet_rate = 1.0 * mib;  // A second. Health checks and timers stay below it.
constexpr Bytes least_allocation = 4 * mib;

// A process that has been quiet for some time is likely to stay so for as long again. So the wait is a multiple of
// the pause: 10 when half the heap may go, and up to 100 when little will.
Seconds quiet_needed(const Idle& state, const IdleTick& tick) {
  // A program that allocated much may have dropped what was live at the last full collection.
  const Bytes gain = std::max(less_or_zero(tick.heap_size, tick.live), state.allocated / 2);
  const double gain_share = std::clamp(share(gain, tick.heap_size), 0.05, 0.5);
  // Past 10 s of quiet, a longer wait says little more about the next request.
  const Seconds wait = std::clamp(Seconds{10}, 4 * tick.expected_pause, 10 * tick.expected_pause);
  // A process that computes without allocating is not idle, and would feel the pause.
  const Seconds least = tick.cpu_time > tick.elapsed / 5 ? Seconds{10} : Seconds{0.5};
  return std::max(wait * 0.5 / gain_share, least);
}

}  // namespace

Idle idle_at_tick(Idle state, const IdleTick& tick) {
  state.allocated = std::min(state.allocated + tick.allocated, unbounded);
  state.rest = std::max(state.rest - tick.elapsed, Seconds{});
  state.quiet = rate_of(tick.allocated, tick.elapsed) < quiet_rate;
  state.quiet_for = state.quiet ? state.quiet_for + tick.elapsed : Seconds{};
  state.collect = false;
  if (!state.quiet) {
    state.reason = "the process is allocating";
  } else if (state.allocated < least_allocation) {
    state.reason = "little has been allocated since the last idle collection";
  } else if (state.rest > Seconds{}) {
    state.reason = "the last idle collection was too recent";
  } else if (state.quiet_for < quiet_needed(state, tick)) {
    state.reason = "not quiet for long enough to risk the pause";
  } else {
    state.collect = true;
    state.allocated = 0;
    state.reason = "the process has gone quiet";
  }
  return state;
}

Idle idle_after_collection(Idle state, Seconds pause, Bytes before, Bytes after) {
  const bool fruitful = after < before - before / 4;
  state.collect = false;
  state.rest = pause * (fruitful ? 50 : 500);
  return state;
}

// Enough for two more ticks. A heap that grows faster than the cap is being built, and has no requests to protect.
Bytes free_bytes_to_prepare(Bytes promoted, Pressure pressure) {
  return promoted < mib / 4 || pressure != Pressure::normal ? 0 : std::min(2 * promoted + 2 * mib, 32 * mib);
}

Decision<Bytes> free_bytes_to_keep(const KeepSnapshot& snapshot) {
  constexpr double horizon = 2;  // Seconds. Touching a page again this seldom costs nothing to speak of.
  const double rate = rate_of(snapshot.allocated, snapshot.elapsed);
  const double old_rate = rate_of(snapshot.old_allocated, snapshot.elapsed);
  if (rate + old_rate < quiet_rate) return {0, "the process is quiet"};
  const Bytes young = std::min(snapshot.gen0_budget + snapshot.gen0_budget / 4, to_bytes(rate * horizon));
  if (snapshot.pressure == Pressure::very_high) return {young, "memory load is very high, so only gen0 is kept"};
  return {young + std::min(snapshot.old_budget, to_bytes(old_rate * horizon)), "what the next two seconds will use"};
}

}  // namespace harrow::server::policy
