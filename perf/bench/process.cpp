// The benchmark's calls to the operating system.
#include "perf/bench/process.hpp"

#include <sched.h>

#include <cerrno>
#include <fstream>
#include <stdexcept>
#include <string>
#include <system_error>
#include <utility>

namespace harrow::bench {

double status_mb(std::string_view field) {
  std::ifstream status("/proc/self/status");
  for (std::string line; std::getline(status, line);) {
    if (line.starts_with(field)) return std::stod(line.substr(field.size() + 1)) / 1024;
  }
  throw std::runtime_error("cannot read /proc/self/status");
}

void pin_thread_to(int cpu) {
  cpu_set_t set;
  CPU_ZERO(&set);
  CPU_SET(cpu, &set);
  if (sched_setaffinity(0, sizeof set, &set) != 0) {
    throw std::system_error(errno, std::generic_category(), "cannot pin to CPU " + std::to_string(cpu));
  }
}

void spin() {
  pin_thread_to(1);
  const std::int64_t end = nanos() + 3'000'000'000;
  const sched_param priority{.sched_priority = 1};
  if (sched_setscheduler(0, SCHED_FIFO, &priority) != 0) {
    throw std::system_error(errno, std::generic_category(), "cannot use SCHED_FIFO, which needs CAP_SYS_NICE");
  }
  while (nanos() < end) {
  }
}

std::jthread sample_every(std::chrono::milliseconds period, std::function<void()> sample) {
  return std::jthread([period, sample = std::move(sample)](const std::stop_token& stop) {
    sample();
    do {
      std::this_thread::sleep_for(period);
      sample();
    } while (!stop.stop_requested());
  });
}

}  // namespace harrow::bench
