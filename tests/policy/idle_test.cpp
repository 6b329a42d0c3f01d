// Collections that the clock starts, and the free memory that stays resident.
#include "server/policy/idle.hpp"

#include "tests/support/catch.hpp"

using namespace harrow::server::policy;
using namespace std::chrono_literals;

namespace {

struct TickingProcess {
  IdleTick tick;
  Bytes truly_live = 0;
  Idle idle{};

  // Gives the number of idle collections.
  int run(int seconds, Bytes per_second) {
    int collections = 0;
    tick.allocated = per_second;
    for (int i = 0; i < seconds; ++i) {
      idle = idle_at_tick(idle, tick);
      if (!idle.collect) continue;
      ++collections;
      idle = idle_after_collection(idle, tick.expected_pause, tick.heap_size, truly_live);
      tick.heap_size = tick.live = truly_live;
    }
    return collections;
  }
};

}  // namespace

TEST_CASE("a small heap is collected at the first quiet tick, and once", "[policy]") {
  TickingProcess process{{1s, 0, 70 * mib, 44 * mib, 15ms}, 44 * mib};
  CHECK(process.run(3, 65 * mib) == 0);
  CHECK(process.run(1, 0) == 1);
  CHECK(process.run(1000, 0) == 0);
  CHECK(process.run(1, 65 * mib) == 0);
  CHECK(process.run(1, 0) == 1);
}

TEST_CASE("a dropped spike is collected within 15 s, though it was live when last seen", "[policy]") {
  TickingProcess process{{1s, 0, 2048 * mib, 2048 * mib, Seconds{GENERATE(0.1, 0.6, 2.0)}}, 100 * mib};
  CHECK(process.run(2, 1024 * mib) == 0);
  CHECK(process.run(10, 4096) == 1);
}

TEST_CASE("a huge heap that is often quiet is seldom paused", "[policy]") {
  TickingProcess process{{1s, 0, 65536 * mib, 65536 * mib, 2s}, 65536 * mib};
  const int quiet = GENERATE(5, 30);
  int collections = 0;
  for (int minute = 0; minute < 60; ++minute) {
    collections += process.run(60 - quiet, 2048 * mib);
    collections += process.run(quiet, 0);
  }
  CHECK(collections <= (quiet == 5 ? 0 : 4));
}

TEST_CASE("free memory is kept only if it will soon be used", "[policy]") {
  CHECK(free_bytes_to_keep({1s, 0, 0, 64 * mib, 200 * mib}).value == 0);
  CHECK(free_bytes_to_keep({1s, 5 * mib, mib, 64 * mib, 200 * mib}).value == 12 * mib);
  CHECK(free_bytes_to_keep({1s, 2000 * mib, 2000 * mib, 64 * mib, 200 * mib}).value == 280 * mib);
  CHECK(free_bytes_to_keep({1s, 2000 * mib, 2000 * mib, 64 * mib, 200 * mib, Pressure::very_high}).value == 80 * mib);
}

TEST_CASE("a process that computes without allocating is left alone for ten seconds", "[policy]") {
  TickingProcess process{{1s, 0, 70 * mib, 44 * mib, 15ms, 900ms}, 44 * mib};
  CHECK(process.run(3, 65 * mib) == 0);
  CHECK(process.run(9, 0) == 0);
  CHECK(process.run(1, 0) == 1);
}

TEST_CASE("memory is touched ahead of steady promotion, unless it is short", "[policy]") {
  CHECK(free_bytes_to_prepare(0, Pressure::normal) == 0);
  CHECK(free_bytes_to_prepare(3 * mib, Pressure::normal) == 8 * mib);
  CHECK(free_bytes_to_prepare(500 * mib, Pressure::normal) == 32 * mib);
  CHECK(free_bytes_to_prepare(3 * mib, Pressure::high) == 0);
}
