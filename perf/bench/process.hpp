// What the benchmark asks of the operating system: clocks, memory in use, and CPUs.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <string_view>
#include <thread>

namespace harrow::bench {

inline std::int64_t nanos() {
  return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
}

// A size from /proc/self/status, such as VmRSS.
double status_mb(std::string_view field);

void pin_thread_to(int cpu);

// The straggler's neighbour: owns CPU 1 for three seconds, by its own clock.
void spin();

// Calls `sample` at once and after every period, until the returned thread is destroyed.
[[nodiscard]] std::jthread sample_every(std::chrono::milliseconds period, std::function<void()> sample);

}  // namespace harrow::bench
