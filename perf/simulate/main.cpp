// Prints how the DATAS controller behaves on the simulated programs and machines of model.hpp.
#include <cstdio>

#include "perf/simulate/model.hpp"

int main() {
  using namespace harrow::simulate;
  constexpr double noise = 0.3;
  std::puts(
      "SIMULATED: a model of a program and a collector, not a measurement.\n\n"
      "converge  collections after a step from 1% to full load, until 90% of steady throughput\n"
      "heaps, gen0, of fixed  at full load; the last is throughput beside one heap per CPU\n"
      "shrink    seconds from the load stopping until one heap is left\n"
      "flaps     changes of the heap count in the last 100 s of 120 s at a noisy 30% load\n"
      "day       changes of the heap count in a daily wave of 10 minutes, and throughput beside one heap per CPU\n\n"
      "program   CPUs  converge  heaps  gen0 MiB  of fixed  shrink  flaps  day changes  day of fixed");
  for (const Program& program : programs) {
    for (const int cpus : machines) {
      const Trace rise = run({program, cpus, step(0.01, 1, 10), 20, noise});
      const Trace fixed = run({program, cpus, step(0.01, 1, 10), 20, noise, true});
      const Trace stop = run({program, cpus, step(1, 0, 5), 30, noise});
      const Trace flat = run({program, cpus, steady(0.3), 120, noise});
      const Trace day = run({program, cpus, daily_wave(600), 600, noise});
      const Trace fixed_day = run({program, cpus, daily_wave(600), 600, noise, true});
      double shrink = stop.changes.empty() ? 0 : std::max(stop.changes.back().time - 5, 0.0);
      if (stop.end.heaps.value > 1) shrink = INFINITY;
      std::printf("%-8.*s  %4d  %8d  %5d  %8zu  %7.1f%%  %6.1f  %5d  %11d  %11.1f%%\n",
                  static_cast<int>(program.name.size()), program.name.data(), cpus,
                  collections_to_converge(rise, 10, 15), rise.end.heaps.value, rise.end.gen0.value / mib,
                  100 * rise.throughput_after(15) / fixed.throughput_after(15), shrink, flat.changes_after(20),
                  day.changes_after(0), 100 * day.throughput_after(0) / fixed_day.throughput_after(0));
    }
  }
}
