// What the heaps that never move an object have in common: plain pointers, and no work to pin or to wait.
#pragma once

#include <cstddef>
#include <new>
#include <type_traits>

namespace harrow::bench::heap {

// Each heap defines these, inline.
inline void* zeroed_data(std::size_t bytes);
inline void* zeroed_references(std::size_t bytes);

template <class T>
using Ref = T*;

template <class T>
struct Pinned {
  Pinned() = default;
  Pinned(T*) {}
};

struct [[maybe_unused]] Blocking {};

inline void keep_alive(const void*) {}

// A length followed by zeroed elements, in one allocation.
template <class T>
class Array {
 public:
  explicit Array(std::size_t length) : length_(length) {}
  // Without this, `delete` would tell the allocator the size of the length alone.
  static void operator delete(void* memory) { ::operator delete(memory); }

  std::size_t size() const { return length_; }
  T* data() { return reinterpret_cast<T*>(this + 1); }
  T* begin() { return data(); }
  T* end() { return data() + length_; }
  T& operator[](std::size_t index) { return data()[index]; }

 private:
  std::size_t length_;
};

template <class T>
Array<T>* make_array(std::size_t length) {
  const std::size_t bytes = sizeof(Array<T>) + sizeof(T) * length;
  return ::new (std::is_pointer_v<T> ? zeroed_references(bytes) : zeroed_data(bytes)) Array<T>(length);
}

template <class T>
Array<T>* make_pinned_array(std::size_t length) {
  return make_array<T>(length);
}

}  // namespace harrow::bench::heap
