// The workloads' heap on Harrow, which is the public API as it stands.
#pragma once

#include <chrono>
#include <cstdint>
#include <harrow/harrow.hpp>
#include <thread>

#include "perf/bench/result.hpp"

namespace harrow::bench::heap {

inline constexpr bool collected = true;

using harrow::Array;
using harrow::Blocking;
using harrow::keep_alive;
using harrow::make;
using harrow::make_array;
using harrow::make_pinned_array;
using harrow::Mutator;
using harrow::Pinned;
using harrow::Ref;
using harrow::Runtime;

inline void collect() { harrow::collect(); }

class Meter {
 public:
  Meter();
  void report(Result& result);

 private:
  void read_new_records();

  Statistics start_;
  // These two belong to the reader until it is joined.
  std::uint64_t last_index_;
  std::chrono::nanoseconds longest_pause_{};
  std::jthread reader_;
};

}  // namespace harrow::bench::heap
