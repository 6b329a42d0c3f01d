// A simulated program and collector, to drive the DATAS controller on machines that are not at hand.
//
// It has costs that the controller's own model lacks: threads queue for a shared heap, each worker lengthens the
// serial part and slows the others, and some pauses meet interference.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <numbers>
#include <random>
#include <string_view>
#include <vector>

#include "server/policy/datas.hpp"
#include "server/policy/work.hpp"

namespace harrow::simulate {

namespace policy = server::policy;
using policy::Bytes;
using policy::mib;
using policy::Seconds;

struct Program {
  std::string_view name;
  double rate;      // Bytes that a busy thread allocates in a second.
  double lasting;   // The share of allocation that survives for good.
  Bytes transient;  // Live in each busy thread at any moment, and soon dead.
  Bytes live;
};

inline constexpr std::array<Program, 4> programs{{
    {"requests", 200.0 * mib, 0.002, mib / 4, 200 * mib},
    {"store", 1000.0 * mib, 0.03, mib / 64, 800 * mib},
    {"batch", 2000.0 * mib, 0, 2 * mib, 130 * mib},
    {"churn", 2000.0 * mib, 0, mib / 64, 8 * mib},
}};
inline constexpr std::array machines{4, 16, 64, 256};  // CPUs.

using Load = std::function<double(double)>;  // From seconds to the share of the CPUs that is busy.

struct Scenario {
  Program program;
  int cpus = 4;
  Load load;
  double seconds = 0;
  double noise = 0;  // The deviation of the logarithm of each rate and cost. If any, one pause in 50 is tenfold.
  bool fixed_heaps = false;
  unsigned seed = 1;
};

struct Collection {
  double time;
  int heaps;  // These three describe the interval that it ended.
  Bytes gen0;
  double throughput;  // What the heaps and budget yield without noise, as a share of what is demanded.
};

struct Change {
  double time;
  int from, to;
};

struct Trace {
  std::vector<Collection> collections;
  std::vector<Change> changes;
  policy::Datas end;

  [[nodiscard]] int changes_after(double time) const {
    return static_cast<int>(std::count_if(changes.begin(), changes.end(), [&](Change c) { return c.time >= time; }));
  }

  // Changes that go the other way from the one before.
  [[nodiscard]] int reversals_after(double time) const {
    int reversals = 0;
    for (std::size_t i = 1; i < changes.size(); ++i) {
      reversals +=
          changes[i - 1].time >= time && (changes[i].to > changes[i].from) != (changes[i - 1].to > changes[i - 1].from);
    }
    return reversals;
  }

  // The mean over the collections, which counts busy times more than quiet ones.
  [[nodiscard]] double throughput_after(double time) const {
    double sum = 0;
    int count = 0;
    for (const Collection& collection : collections) {
      if (collection.time < time) continue;
      sum += collection.throughput;
      ++count;
    }
    return sum / count;
  }
};

namespace detail {

inline double allocation_rate(const Program& program, double busy, int heaps) {
  constexpr double most_per_heap = 6000.0 * mib;
  return std::min(program.rate * busy, most_per_heap * heaps);
}

inline policy::YoungSample collect(const Program& program, double busy, int heaps, Bytes allocated) {
  const Bytes lasting = policy::scaled(allocated, program.lasting);
  const Bytes survived = std::min(allocated, lasting + policy::scaled(program.transient, busy));
  return {.serial = Seconds{60e-6 + 2e-6 * heaps + 1e-6 * busy},
          .work = policy::young_work(survived, lasting / 256) * (1 + 0.002 * heaps),
          .allocated = allocated,
          .survived = survived,
          .lasting = policy::share(lasting, survived),
          .threads = static_cast<int>(std::ceil(busy))};
}

inline double throughput(const Program& program, double busy, int heaps, Bytes gen0) {
  const auto sample = collect(program, busy, heaps, gen0);
  const double cycle =
      static_cast<double>(gen0) / allocation_rate(program, busy, heaps) + (sample.serial + sample.work / heaps).count();
  return static_cast<double>(gen0) / cycle / (program.rate * busy);
}

}  // namespace detail

inline Trace run(const Scenario& scenario) {
  constexpr double longest_stride = 0.02;  // The load is looked at this often.
  std::mt19937 random{scenario.seed};
  std::normal_distribution<double> normal;
  const auto noise = [&] { return std::exp(scenario.noise * (normal(random) - scenario.noise / 2)); };
  const policy::DatasBounds bounds{
      .min_heaps = scenario.fixed_heaps ? scenario.cpus : 1, .max_heaps = scenario.cpus, .live = scenario.program.live};
  Trace trace{{}, {}, policy::initial_datas(bounds)};
  policy::Datas& datas = trace.end;
  double now = 0, last_collection = 0, next_tick = 1, allocated = 0;
  const auto adopt = [&](const policy::Datas& next) {
    if (next.heaps.value != datas.heaps.value) trace.changes.push_back({now, datas.heaps.value, next.heaps.value});
    datas = next;
  };

  while (now < scenario.seconds) {
    const int heaps = datas.heaps.value;
    const double busy = scenario.load(now) * scenario.cpus;
    const double rate = detail::allocation_rate(scenario.program, busy, heaps) * noise();
    const double left = std::max(static_cast<double>(datas.gen0.value) - allocated, 0.0);
    if (left >= rate * longest_stride) {
      now += longest_stride;
      allocated += rate * longest_stride;
    } else {
      now += left / rate;
      auto sample = detail::collect(scenario.program, busy, heaps, policy::to_bytes(allocated + left));
      sample.interval = Seconds{now - last_collection};
      const double interference = scenario.noise > 0 && random() % 50 == 0 ? 10 : 1;
      sample.serial *= noise() * interference;
      sample.work *= noise() * interference;
      trace.collections.push_back(
          {now, heaps, datas.gen0.value, detail::throughput(scenario.program, busy, heaps, datas.gen0.value)});
      now += (sample.serial + sample.work / heaps).count();
      last_collection = now;
      allocated = 0;
      adopt(policy::datas_after_collection(datas, sample, bounds));
    }
    if (now >= next_tick) {
      next_tick = now + 1;
      adopt(policy::datas_at_tick(datas, Seconds{now - last_collection}, policy::to_bytes(allocated), bounds));
    }
  }
  return trace;
}

inline Load steady(double load) {
  return [=](double) { return load; };
}

inline Load step(double from, double to, double at) {
  return [=](double time) { return time < at ? from : to; };
}

inline Load ramp(double from, double to, double seconds) {
  return [=](double time) { return from + (to - from) * std::min(time / seconds, 1.0); };
}

// From 2% at midnight to all the CPUs at noon.
inline Load daily_wave(double day) {
  return [=](double time) { return 0.51 - 0.49 * std::cos(2 * std::numbers::pi * time / day); };
}

// How many collections after `at` it takes until throughput stays at 90% of what it is from `settled` on.
inline int collections_to_converge(const Trace& trace, double at, double settled) {
  const double goal = 0.9 * trace.throughput_after(settled);
  int count = 0, converged = 0;
  for (const Collection& collection : trace.collections) {
    if (collection.time < at) continue;
    ++count;
    if (collection.throughput < goal) converged = count;
  }
  return converged;
}

}  // namespace harrow::simulate
