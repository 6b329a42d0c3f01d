// Fibers: code that runs on stacks of its own, and may move between threads.
#pragma once

#include <cstddef>

#include "harrow/detail/export.h"

namespace harrow {

// While it lives, the stack is scanned as a thread's is. Give the memory without its guard page. Needs a Runtime.
class HARROW_API FiberStack {
 public:
  FiberStack(void* lowest, std::size_t bytes);
  ~FiberStack();

  FiberStack(const FiberStack&) = delete;
  FiberStack& operator=(const FiberStack&) = delete;

 private:
  void* lowest_;
};

namespace detail {
HARROW_API void switch_stack(void (*call)(void*), void* callable);
}  // namespace detail

// Wraps a call that leaves this stack and returns when it is resumed, perhaps by another thread. The stack's Mutators
// are set aside meanwhile, and its plain pointers stay good. `leave` itself must not touch the heap.
template <class Leave>
void switch_stack(Leave leave) {
  detail::switch_stack([](void* callable) { (*static_cast<Leave*>(callable))(); }, &leave);
}

}  // namespace harrow
