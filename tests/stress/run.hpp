// The life of one runtime: rounds of random steps, with an audit after each.
#pragma once

#include <cstdint>

namespace harrow::stress {

struct Options {
  std::uint64_t seed = 0;
  double seconds = 10;
  std::uint64_t steps = 0;  // The least, however long they take.
  int threads = 4;
  bool preempt = false;
};

// Takes its settings from the environment, and prints a line of totals. Throws what starting a Runtime throws.
void run(const Options& options);

}  // namespace harrow::stress
