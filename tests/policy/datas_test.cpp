// The DATAS controller, driven by the simulated workload model and by single samples.
#include "server/policy/datas.hpp"

#include "perf/simulate/model.hpp"
#include "server/policy/work.hpp"
#include "tests/support/catch.hpp"

using namespace harrow::server::policy;
using namespace std::chrono_literals;
namespace simulate = harrow::simulate;

namespace {

constexpr double load_noise = 0.3;

void for_each_simulation(const std::function<void(const simulate::Program&, int)>& check) {
  for (const auto& program : simulate::programs) {
    for (const int cpus : simulate::machines) {
      INFO(program.name << " on " << cpus << " CPUs");
      check(program, cpus);
    }
  }
}

// 3% of what is allocated lasts.
YoungSample serving(const Datas& datas, double mib_per_second, int threads) {
  const Bytes survived = scaled(datas.gen0.value, 0.03);
  return {.interval = Seconds{share(datas.gen0.value, mib) / mib_per_second},
          .serial = 100us,
          .work = young_work(survived, 0),
          .allocated = datas.gen0.value,
          .survived = survived,
          .lasting = 0.98,
          .threads = threads};
}

Datas serve(Datas datas, int collections, double mib_per_second, int threads, const DatasBounds& bounds) {
  for (int i = 0; i < collections; ++i) {
    datas = datas_after_collection(datas, serving(datas, mib_per_second, threads), bounds);
  }
  return datas;
}

}  // namespace

TEST_CASE("DATAS reaches 90% of steady throughput within 5 collections of a step", "[policy]") {
  const double from = GENERATE(0.0, 0.01, 0.3);
  for_each_simulation([&](const auto& program, int cpus) {
    const auto trace = simulate::run({program, cpus, simulate::step(from, 1, 5), 12, load_noise});
    const auto fixed = simulate::run({program, cpus, simulate::step(from, 1, 5), 12, load_noise, true});
    CHECK(simulate::collections_to_converge(trace, 5, 9) <= 5);
    CHECK(trace.throughput_after(9) >= 0.95 * fixed.throughput_after(9));
  });
}

TEST_CASE("DATAS does not flap under a steady, noisy load", "[policy]") {
  const double load = GENERATE(0.05, 0.3, 1.0);
  const unsigned seed = GENERATE(1U, 2U, 3U);
  CAPTURE(load, seed);
  for_each_simulation([&](const auto& program, int cpus) {
    const auto trace = simulate::run({program, cpus, simulate::steady(load), 90, load_noise, false, seed});
    CHECK(trace.reversals_after(10) == 0);
    CHECK(trace.changes_after(10) <= 2);
  });
}

TEST_CASE("DATAS follows a ramp without turning back", "[policy]") {
  for_each_simulation([](const auto& program, int cpus) {
    const auto trace = simulate::run({program, cpus, simulate::ramp(0.01, 1, 30), 30, load_noise});
    const auto fixed = simulate::run({program, cpus, simulate::ramp(0.01, 1, 30), 30, load_noise, true});
    CHECK(trace.reversals_after(0) == 0);
    CHECK(trace.throughput_after(0) >= 0.95 * fixed.throughput_after(0));
  });
}

TEST_CASE("DATAS follows a daily wave up and down", "[policy]") {
  for_each_simulation([](const auto& program, int cpus) {
    const auto trace = simulate::run({program, cpus, simulate::daily_wave(200), 200, load_noise});
    int noon = 1;
    for (const auto& change : trace.changes) noon = std::max(noon, change.to);
    CHECK(noon > 1);
    CHECK(trace.end.heaps.value <= noon / 2);
    CHECK(trace.reversals_after(0) <= 5);
  });
}

TEST_CASE("DATAS shrinks by the clock when the load stops", "[policy]") {
  for_each_simulation([](const auto& program, int cpus) {
    const auto trace = simulate::run({program, cpus, simulate::step(1, 0, 3), 10, load_noise});
    CHECK(trace.collections.back().heaps > 1);
    CHECK(trace.collections.back().time < 3.1);
    CHECK(trace.end.heaps.value == 1);
    CHECK(trace.end.gen0.value == least_gen0_per_heap);
  });
}

TEST_CASE("DATAS takes a small server through a burst and back", "[policy]") {
  const DatasBounds bounds{.max_heaps = 2, .live = 44 * mib};
  Datas datas = serve(initial_datas(bounds), 40, 65, 1, bounds);
  CHECK(datas.heaps.value == 1);
  CHECK(datas.gen0.value == least_gen0_per_heap);

  datas = serve(datas, 1, 2000, 2, bounds);
  CHECK(datas.heaps.value == 2);
  datas = serve(datas, 200, 2000, 2, bounds);
  CHECK(datas.gen0.value > 16 * mib);
  CHECK(datas.gen0.value < 100 * mib);

  CHECK(serve(datas, 1, 65, 1, bounds).heaps.value == 2);
  datas = serve(datas, 40, 65, 1, bounds);
  CHECK(datas.heaps.value == 1);
  CHECK(datas.gen0.value == least_gen0_per_heap);
}

TEST_CASE("DATAS obeys its bounds at once", "[policy]") {
  CHECK(initial_datas({.max_heaps = 64}).heaps.value == 1);
  CHECK(initial_datas({.min_heaps = 8, .max_heaps = 8}).heaps.value == 8);
  const Datas busy = serve({}, 10, 64000, 64, {.max_heaps = 64});
  REQUIRE(busy.heaps.value == 64);
  const Datas cut = datas_at_tick(busy, 0s, 0, {.max_heaps = 3, .room = 20 * mib});
  CHECK(cut.heaps.value == 3);
  CHECK(cut.gen0.value < 20 * mib);
  CHECK(serve(busy, 100, 1, 1, {.min_heaps = 64, .max_heaps = 64}).heaps.value == 64);
}

TEST_CASE("DATAS ignores one long pause and an empty collection", "[policy]") {
  const DatasBounds bounds{.max_heaps = 16};
  const Datas calm = serve({}, 50, 200, 1, bounds);
  YoungSample stalled = serving(calm, 200, 1);
  stalled.serial = stalled.work = 1s;
  for (const YoungSample& sample : {stalled, YoungSample{}}) {
    const Datas next = datas_after_collection(calm, sample, bounds);
    CHECK(next.heaps.value == calm.heaps.value);
    CHECK(next.gen0.value <= 2 * calm.gen0.value);
  }
}
