// When native memory that objects have declared calls for a collection.
//
// New declarations bring young collections, which is where short-lived wrappers die. Only bytes that outlast those
// count towards a full one. The totals only ever rise, so releases that a finalizer makes late are still seen.
#pragma once

#include <algorithm>
#include <optional>

#include "server/policy/decision.hpp"

namespace harrow::server::policy {

struct External {
  Bytes added_at_collection = 0;
  Bytes baseline = 0;  // What the last full collection left declared, lowered as finalizers catch up.
};

struct ExternalSnapshot {
  Bytes added = 0;  // Both since the runtime began.
  Bytes removed = 0;
  Bytes live = 0;  // Of the collected heap.
  Seconds since_full{};
  Seconds full_pause{};    // Of the last one.
  Bytes room = unbounded;  // Memory::room, if native memory counts against the same limit.
};

// Call after every collection, whatever caused it.
constexpr External external_after_collection(External state, int generation, Bytes added, Bytes removed) {
  if (generation == 2) return {added, less_or_zero(added, removed)};
  return {added, std::min(state.baseline, less_or_zero(state.added_at_collection, removed))};
}

// Call when bytes are declared. Gives the generation to collect, if any.
constexpr Decision<std::optional<int>> external_collection(External state, const ExternalSnapshot& snapshot) {
  const Bytes outlasted = less_or_zero(state.added_at_collection, snapshot.removed);
  const Bytes baseline = std::min(state.baseline, outlasted);
  const Bytes most = std::max(snapshot.room / 4, 4 * mib);

  // Bytes that the program has already released by hand need no collection.
  const Bytes fresh = less_or_zero(snapshot.added, std::max(state.added_at_collection, snapshot.removed));
  if (fresh < std::min(std::max(32 * mib, baseline / 8), most)) return {std::nullopt, "little has been declared"};

  const Bytes growth = outlasted - baseline;
  const Bytes budget = std::min(std::max({128 * mib, baseline / 2, snapshot.live / 2}), 2 * most);
  // Time may put a full collection off, but not for ever, or native memory would have no bound.
  const bool affordable = snapshot.since_full >= 10 * snapshot.full_pause;
  if (growth >= (affordable ? budget : std::min(4 * budget, 3 * most))) {
    return {2, "declared native memory outlasts young collections"};
  }
  return {1, "much native memory has been declared"};
}

}  // namespace harrow::server::policy
