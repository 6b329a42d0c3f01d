// The rules of placement.hpp.
#include "server/policy/placement.hpp"

#include <algorithm>
#include <cmath>
#include <functional>
#include <map>
#include <random>
#include <tuple>
#include <utility>

namespace harrow::server::policy {
namespace {

constexpr Bytes least_limit_per_heap = 16 * mib;
constexpr std::uint64_t hot_factor = 4;    // CPUs whose refills are within this factor count as equally busy.
constexpr std::uint64_t few_refills = 16;  // Too few to move a heap for.

struct Node {
  double refills = 0;
  int heaps = 0;
};

struct Candidate {
  CpuLoad cpu;
  Node* node = nullptr;
  int* core_heaps = nullptr;
  bool active = false;
  bool placed = false;
};

void place(Candidate& candidate, Candidate*& slot) {
  slot = &candidate;
  candidate.placed = true;
  ++candidate.node->heaps;
  ++*candidate.core_heaps;
}

// Gives active heaps their slots back, except the coldest, one for each much hotter CPU that has no heap.
void keep_active(std::vector<Candidate>& candidates, std::span<const int> active, std::vector<Candidate*>& slots) {
  std::vector<std::pair<Candidate*, std::size_t>> holders;
  std::vector<std::uint64_t> challengers;
  for (Candidate& candidate : candidates) {
    const auto slot =
        static_cast<std::size_t>(std::find(active.begin(), active.end(), candidate.cpu.id) - active.begin());
    candidate.active = slot < active.size();
    if (!candidate.active) challengers.push_back(candidate.cpu.refills);
    else if (slot < slots.size()) holders.emplace_back(&candidate, slot);
  }
  std::stable_sort(holders.begin(), holders.end(),
                   [](const auto& a, const auto& b) { return a.first->cpu.refills < b.first->cpu.refills; });
  std::sort(challengers.begin(), challengers.end(), std::greater{});
  for (std::size_t i = 0; i < holders.size(); ++i) {
    const auto [holder, slot] = holders[i];
    const bool ousted = i < challengers.size() && challengers[i] > hot_factor * holder->cpu.refills + few_refills;
    if (!ousted) place(*holder, slots[slot]);
  }
}

}  // namespace

Decision<int> most_heaps(const HeapCountSnapshot& snapshot) {
  if (snapshot.heap_count > 0) return {snapshot.heap_count, "the heap count is set"};
  Decision<int> most{std::max(snapshot.cpus, 1), "one for each usable CPU"};
  const auto at_most = [&](double heaps, std::string_view reason) {
    if (heaps < most.value) most = {std::max(static_cast<int>(heaps), 1), reason};
  };
  if (snapshot.cpu_quota > 0) at_most(std::ceil(snapshot.cpu_quota), "the CPU quota");
  if (snapshot.max_heap_count > 0) at_most(snapshot.max_heap_count, "the maximum heap count is set");
  if (snapshot.limit > 0) at_most(share(snapshot.limit, least_limit_per_heap), "each heap needs 16 MiB of the limit");
  return most;
}

Decision<std::vector<int>> place_heaps(std::span<const CpuLoad> cpus, std::span<const int> active, std::uint64_t seed) {
  std::map<int, Node> nodes;
  std::map<std::pair<int, int>, int> core_heaps;
  std::vector<Candidate> candidates;
  std::uint64_t hottest = 0;
  for (const CpuLoad& cpu : cpus) {
    nodes[cpu.node].refills += static_cast<double>(cpu.refills);
    hottest = std::max(hottest, cpu.refills);
    candidates.push_back({cpu, &nodes[cpu.node], &core_heaps[{cpu.node, cpu.core}]});
  }
  if (candidates.empty()) return {{}, "no CPU is usable"};
  // Ties go to the earliest candidate, so start somewhere that other processes do not.
  const auto start = static_cast<std::ptrdiff_t>(std::mt19937_64{seed}() % candidates.size());
  std::rotate(candidates.begin(), candidates.begin() + start, candidates.end());

  std::vector<Candidate*> slots(candidates.size());
  keep_active(candidates, active, slots);

  // Least is best. Nodes get heaps in proportion to their refills, and evenly when there are none.
  const auto rank = [&](const Candidate& candidate) {
    const bool cold = candidate.cpu.refills * hot_factor < hottest;
    const double node_load = (candidate.node->heaps + 0.5) / (candidate.node->refills + few_refills);
    return std::tuple{candidate.placed, *candidate.core_heaps,          cold, !candidate.active,
                      node_load,        hottest - candidate.cpu.refills};
  };
  std::vector<int> order;
  for (Candidate*& slot : slots) {
    if (slot == nullptr) {
      place(*std::min_element(candidates.begin(), candidates.end(),
                              [&](const Candidate& a, const Candidate& b) { return rank(a) < rank(b); }),
            slot);
    }
    order.push_back(slot->cpu.id);
  }

  std::string_view reason = hottest > 0 ? "where the mutators run" : "spread over nodes and cores";
  if (!active.empty() && active.size() <= order.size() && std::equal(active.begin(), active.end(), order.begin())) {
    reason = "the active heaps are well placed";
  }
  return {std::move(order), reason};
}

}  // namespace harrow::server::policy
