// Prints the collector's running totals.
#include "server/examples/kv/summary.hpp"

#include <cinttypes>
#include <cstdio>
#include <harrow/harrow.hpp>

namespace harrow::kv {

void print_summary(std::chrono::nanoseconds uptime) {
  using Milliseconds = std::chrono::duration<double, std::milli>;
  constexpr double mebibyte = 1 << 20;
  const Statistics totals = statistics();
  const auto [gen0, gen1, gen2] = totals.collections;
  std::printf("collections: %" PRIu64 " (gen0 %" PRIu64 ", gen1 %" PRIu64 ", gen2 %" PRIu64 ")\n", gen0 + gen1 + gen2,
              gen0, gen1, gen2);
  std::printf("pauses:      %.1f ms in all, %.2f%% of the time; the longest %.2f ms\n",
              Milliseconds(totals.total_pause).count(), 100 * (Milliseconds(totals.total_pause) / uptime),
              Milliseconds(totals.longest_pause).count());
  std::printf("memory:      %.1f MiB allocated, %.1f MiB committed at the end\n", totals.allocated_bytes / mebibyte,
              totals.committed_bytes / mebibyte);
  std::printf("heaps:       %d\n", totals.heaps);
}

}  // namespace harrow::kv
