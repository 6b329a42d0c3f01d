// The workloads' heap as explicit new and delete on mimalloc: the floor without a collector.
#pragma once

#include <cstring>
#include <new>

#include "perf/bench/heaps/unmoving.hpp"
#include "perf/bench/result.hpp"

namespace harrow::bench::heap {

inline constexpr bool collected = false;

struct [[maybe_unused]] Runtime {};
struct [[maybe_unused]] Mutator {};

struct Meter {
  void report(Result&) {}
};

inline void* zeroed_data(std::size_t bytes) { return std::memset(::operator new(bytes), 0, bytes); }
inline void* zeroed_references(std::size_t bytes) { return zeroed_data(bytes); }

template <class T, class... Args>
T* make(Args... args) {
  return new T{args...};
}

inline void collect() {}

}  // namespace harrow::bench::heap
