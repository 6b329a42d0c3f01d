// harrow-stress: threads change a shared graph at random, and a shadow copy says what the collector must preserve.
#include <CLI/CLI.hpp>
#include <algorithm>
#include <cmath>
#include <cstdio>
#include <random>

#include "tests/stress/environment.hpp"
#include "tests/stress/fault.hpp"
#include "tests/stress/run.hpp"

namespace harrow::stress {
namespace {

void run_with(Variables variables, const Options& options) {
  if (options.preempt) add_force(variables, "preempt");
  set_variables(variables);
  std::ostringstream command;
  for (const auto& [name, value] : variables) command << name << '=' << value << ' ';
  command << "harrow-stress --seed " << options.seed << " --seconds " << options.seconds << " --steps " << options.steps
          << " --threads " << options.threads << (options.preempt ? " --preempt" : "");
  std::puts(command.str().c_str());
  std::fflush(stdout);
  watch(command.str());
  run(options);
}

}  // namespace
}  // namespace harrow::stress

int main(int argc, char** argv) try {
  using namespace harrow::stress;
  Options options{.seed = std::random_device()()};
  bool varies = false;
  CLI::App app("Checks the collector against a shadow copy of a random graph. HARROW_* variables apply.");
  app.add_option("--seed", options.seed, "Fixes each thread's choices, though not how threads interleave");
  app.add_option("--seconds", options.seconds, "How long to run")->check(CLI::Range(0.01, 1e6))->capture_default_str();
  app.add_option("--steps", options.steps, "Run on until each runtime has seen this many steps");
  app.add_option("--threads", options.threads, "Threads that share the graph")
      ->check(CLI::Range(1, 1024))
      ->capture_default_str();
  app.add_flag("--preempt", options.preempt, "Collect all the time, stopping threads at random instructions");
  app.add_flag("--vary", varies, "Run one runtime after another, with settings picked from the seed");
  CLI11_PARSE(app, argc, argv);

  const Variables given = current_variables();
  const int runs = varies ? std::max(3, static_cast<int>(std::sqrt(options.seconds * 10))) : 1;
  options.seconds /= runs;
  for (int done = 0; done < runs; ++done, ++options.seed)
    run_with(varies ? vary(given, options.seed, options.preempt) : given, options);
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "harrow-stress: %s\n", error.what());
  return 1;
}
