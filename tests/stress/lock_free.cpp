#include "tests/stress/lock_free.hpp"

#include "tests/stress/fault.hpp"

namespace harrow::stress {

void LockFreeStacks::Link::check() const {
  expect(next ? next->stamp == next_stamp && next->depth == depth - 1 : depth == 1, "a lock-free stack is broken");
}

void LockFreeStacks::create() { tops_ = make_array<AtomicRef<Link>>(count); }

void LockFreeStacks::push_or_pop(Random& random) {
  constexpr std::size_t deepest = 4000;
  const std::size_t index = random.below(count);
  AtomicRef<Link>& top = (*tops_)[index];
  // Acquire and release: a link is written before it is pushed, and never afterwards.
  Link* seen = top.load(std::memory_order_acquire);
  if (seen && random.below(deepest) < static_cast<std::size_t>(seen->depth)) {
    while (seen && !top.compare_exchange_strong(seen, seen->next)) continue;
    if (!seen) return;
    seen->check();
    depths_[index].fetch_sub(1);
    return;
  }
  Link* link = make<Link>();
  link->stamp = random.word();
  do {
    link->next = seen;
    link->depth = seen ? seen->depth + 1 : 1;
    link->next_stamp = seen ? seen->stamp : 0;
  } while (!top.compare_exchange_weak(seen, link, std::memory_order_acq_rel, std::memory_order_acquire));
  depths_[index].fetch_add(1);
}

void LockFreeStacks::audit() const {
  for (std::size_t index = 0; index < count; ++index) {
    std::int64_t depth = 0;
    for (const Link* link = (*tops_)[index].load(); link; link = link->next, ++depth) link->check();
    expect(depth == depths_[index].load(), "a lock-free stack has lost a push or a pop");
  }
}

}  // namespace harrow::stress
