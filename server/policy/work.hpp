// How much work a collection is likely to be, and how many workers that is worth.
//
// The unit costs are rough. They serve where only the order of magnitude matters, and measurements serve elsewhere.
#pragma once

#include <algorithm>
#include <cmath>

#include "server/policy/decision.hpp"

namespace harrow::server::policy {

// Summed over workers.
constexpr Seconds young_work(Bytes survivors, std::size_t dirty_cards) {
  return Seconds{1e-3 * share(survivors, mib) + 60e-9 * static_cast<double>(dirty_cards)};
}

// Summed over workers. `traced` is small objects and arrays of references; large byte arrays cost next to nothing.
constexpr Seconds full_work(Bytes traced) { return Seconds{0.3e-3 * share(traced, mib)}; }

// Counts the thread that triggered the collection, so 1 wakes nobody.
inline Decision<int> workers_for(Seconds work, int heaps) {
  constexpr Seconds least_share{100e-6};  // A worker with less to do arrives when it is done.
  constexpr Seconds wake_cost{2e-6};      // Paid for each worker, so work / n + n * wake_cost has a least value.
  if (work <= least_share) return {1, "too little work to wake anybody"};
  const double useful = std::min(std::ceil(work / least_share), std::sqrt(work / wake_cost));
  if (useful >= heaps) return {std::max(heaps, 1), "there is work for every heap"};
  return {static_cast<int>(useful), "more workers would cost more to wake than they save"};
}

}  // namespace harrow::server::policy
