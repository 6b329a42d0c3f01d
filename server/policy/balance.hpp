// Which heap serves a refill or a large allocation: home, then the same node, then any other.
#pragma once

#include <algorithm>
#include <span>

#include "server/policy/decision.hpp"

namespace harrow::server::policy {

inline constexpr int no_heap = -1;

// `has_budget(heap)` says whether any of a heap's budget is left, and may be a relaxed read: a stale answer costs
// one request's overdraft. `node(heap)` is its NUMA node. `last` is the answer that this thread got last time, or
// no_heap. A thread keeps borrowing from one heap until that is spent, so it searches once per heap and not once per
// refill. Searches start next to home, which spreads the borrowers. Gives no_heap when a collection is due.
template <class HasBudget, class Node>
constexpr Decision<int> choose_heap(int home, int last, int heaps, const HasBudget& has_budget, const Node& node) {
  if (home >= heaps) home %= heaps;  // It has been retired.
  if (has_budget(home)) return {home, "the home heap has budget"};
  if (last != no_heap && last < heaps && has_budget(last)) return {last, "the same heap lends again"};

  const auto home_node = node(home);
  int remote = no_heap;
  for (int step = 1; step < heaps; ++step) {
    const int heap = home + step < heaps ? home + step : home + step - heaps;
    if (node(heap) == home_node) {
      if (has_budget(heap)) return {heap, "a heap on the same node lends"};
    } else if (remote == no_heap && has_budget(heap)) {
      remote = heap;
    }
  }
  return {remote, remote == no_heap ? "every heap's budget is spent" : "a heap on another node lends"};
}

// From the bytes that each heap took: 0 if they took the same, 1 if one took everything.
constexpr double imbalance(std::span<const Bytes> taken) {
  Bytes total = 0;
  Bytes most = 0;
  for (const Bytes bytes : taken) {
    total += bytes;
    most = std::max(most, bytes);
  }
  return total == 0 ? 0 : share(most * taken.size() - total, total * (taken.size() - 1));
}

}  // namespace harrow::server::policy
