// When to stop collecting and report OutOfMemory.
//
// Near the limit a leak makes each full collection free a sliver, and the program crawls on for ever. A heap that is
// merely full differs in one of two ways: its collections leave real room, or the program still gets most of the time.
#pragma once

#include <algorithm>

#include "server/policy/decision.hpp"

namespace harrow::server::policy {

// Taken after a full collection.
struct ExhaustionSnapshot {
  Bytes limit = 0;  // In force. Zero if there is none.
  Bytes room = unbounded;
  Seconds pause{};
  Seconds interval{};     // Since the end of the full collection before.
  bool thorough = false;  // Compaction::thorough.
  bool induced = false;   // Not caused by an allocation, so there is nobody to fail.
};

struct Exhaustion {
  bool give_up = false;      // Fail the allocation that caused this collection, even though it might fit.
  bool last_resort = false;  // The next full collection must be thorough.
  std::string_view reason{};
  int slivers = 0;  // In a row.
};

// Each verdict rests on a collection that has just run, so allocation works again as soon as data is dropped.
constexpr Exhaustion next_exhaustion(Exhaustion state, const ExhaustionSnapshot& snapshot) {
  constexpr int most_slivers = 4;
  if (snapshot.limit == 0 || snapshot.room >= snapshot.limit / 50) return {.reason = "the collection left room"};
  if (snapshot.induced) return {false, true, "little room is left", state.slivers};
  if (snapshot.pause < snapshot.interval) return {false, true, "little room is left, but the program makes progress"};
  const int slivers = std::min(state.slivers + 1, most_slivers);
  if (slivers < most_slivers || !snapshot.thorough) return {false, true, "the collection freed a sliver", slivers};
  return {true, true, "full collections take most of the time and leave under 2% of the limit free", slivers};
}

}  // namespace harrow::server::policy
