// The workloads' heap on the Boehm collector, with parallel marking and thread-local allocation.
#pragma once

#define GC_THREADS
#include <gc/gc.h>

#include <cstring>
#include <new>

#include "perf/bench/heaps/unmoving.hpp"
#include "perf/bench/result.hpp"

namespace harrow::bench::heap {

inline constexpr bool collected = true;

struct Runtime {
  Runtime();
};

class Mutator {
 public:
  Mutator();
  Mutator(const Mutator&) = delete;
  ~Mutator();

 private:
  bool registered_;  // False on the main thread, which the collector knows from the start.
};

struct Meter {
  Meter();
  void report(Result& result);
};

inline void* checked(void* memory) { return memory ? memory : throw std::bad_alloc(); }
inline void* zeroed_references(std::size_t bytes) { return checked(GC_MALLOC(bytes)); }
inline void* zeroed_data(std::size_t bytes) { return std::memset(checked(GC_MALLOC_ATOMIC(bytes)), 0, bytes); }

template <class T, class... Args>
T* make(Args... args) {
  return new (checked(GC_MALLOC(sizeof(T)))) T{args...};
}

inline void collect() { GC_gcollect(); }

}  // namespace harrow::bench::heap
