// How many heaps there may be, and on which CPUs they go.
#pragma once

#include <span>
#include <vector>

#include "server/policy/decision.hpp"

namespace harrow::server::policy {

// Zero means none, or not set.
struct HeapCountSnapshot {
  int cpus = 1;
  double cpu_quota = 0;  // In CPUs.
  int heap_count = 0;    // Wins over all else, so that tests can have more heaps than CPUs.
  int max_heap_count = 0;
  Bytes limit = 0;
};

Decision<int> most_heaps(const HeapCountSnapshot& snapshot);

// Numbers may be sparse.
struct CpuLoad {
  int id = 0;
  int node = 0;
  int core = 0;
  std::uint64_t refills = 0;  // Recent ones, by threads that ran here.
};

// Orders all the usable CPUs by id: n heaps go on the first n. `active` is the CPUs of the heaps that are active now,
// in heap order; each keeps its place unless it is gone, or is cold while another is hot. `seed` breaks ties, and must
// differ between processes (a pid does not, in containers) and stay the same within one. Allocates.
Decision<std::vector<int>> place_heaps(std::span<const CpuLoad> cpus, std::span<const int> active, std::uint64_t seed);

}  // namespace harrow::server::policy
