// What the tests of the C++ API share.
//
// A stale word on a stack can keep an object alive or in place. So a test that needs one to die or move touches it
// only inside `mutate`, and collects outside.
#pragma once

#include <harrow/harrow.hpp>

#include "core/sanitizers.hpp"
#include "tests/support/catch.hpp"

namespace harrow::tests::api {

inline constexpr std::size_t kib = 1024;
inline constexpr std::size_t mib = 1024 * kib;
inline constexpr bool sanitized = HARROW_ADDRESS_SANITIZER || HARROW_THREAD_SANITIZER;

// Nothing that a test allocates by the way spends this budget.
inline const Settings verified{.heap_count = 2, .gen0_size = 16 * mib, .verify = true};

struct Node {
  Ref<Node> next;
  std::int64_t key = 0;
  void trace(auto& visit) { visit(next); }
};

inline Node* node(std::int64_t key, Node* next = nullptr) { return make<Node>(next, key); }

template <class Work>
auto mutate(Work work) {
  const Mutator mutator;
  return work();
}

inline void churn(std::size_t bytes) {
  const Mutator mutator;
  for (std::size_t done = 0; done < bytes; done += 256) std::ranges::fill(*make_array<char>(240), 'x');
}

// The keys run down from length - 1.
inline Node* list(std::int64_t length) {
  Node* head = nullptr;
  for (std::int64_t key = 0; key < length; ++key) head = node(key, head);
  return head;
}

inline bool is_list(const Root<Node>& head, std::int64_t length) {
  const Mutator mutator;
  for (const Node* at = head.get(); at; at = at->next) {
    if (at->key != --length) return false;
  }
  return length == 0;
}

inline void collect_and_finalize(int generation = 2) {
  collect(generation, CollectionMode::compacting);
  wait_for_pending_finalizers();
}

inline void collect_each_generation() {
  for (const int generation : {0, 0, 1, 2}) collect(generation, CollectionMode::compacting);
}

inline std::uint64_t collections() {
  const auto counts = statistics().collections;
  return counts[0] + counts[1] + counts[2];
}

inline std::uintptr_t address(const void* object) { return reinterpret_cast<std::uintptr_t>(object); }

}  // namespace harrow::tests::api
