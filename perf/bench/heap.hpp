// The heap that the workloads run on. The build names one adapter of heaps/, so that allocation inlines.
//
// An adapter defines, in harrow::bench::heap:
//   Runtime, Mutator, Blocking   scopes of the process, of a thread that uses the heap, and of a wait
//   Ref<T>, Array<T>, Pinned<T>  a reference field, an array that knows its length, a handle that pins
//   make, make_array, make_pinned_array, keep_alive, collect
//   collected                    false if dead objects must be given to destroy()
//   Meter                        the collections between its construction and report()
#pragma once

#include <utility>

#include HARROW_BENCH_HEAP

namespace harrow::bench::heap {

// Frees a dead object and, through its destroy_parts(), what it owns. A collected heap needs none of it.
template <class T>
void destroy(T* object) {
  if constexpr (!collected) {
    if (!object) return;
    if constexpr (requires { object->destroy_parts(); }) object->destroy_parts();
    delete object;
  }
}

template <class T>
void destroy_list(T* head) {
  if constexpr (!collected) {
    while (head) destroy(std::exchange(head, head->next));
  }
}

// Overwrites the only reference to an object.
template <class T>
void replace(Ref<T>& slot, T* successor) {
  T* dead = slot;
  slot = successor;
  destroy(dead);
}

}  // namespace harrow::bench::heap
