#include "tests/stress/run.hpp"

#include <algorithm>
#include <cinttypes>
#include <cstdio>
#include <iterator>
#include <thread>

#include "tests/stress/actor.hpp"
#include "tests/stress/audit.hpp"
#include "tests/stress/fault.hpp"
#include "tests/stress/scenes.hpp"
#include "tests/stress/watcher.hpp"

namespace harrow::stress {
namespace {

constexpr std::size_t mib = 1 << 20;

void plant(Graph& graph, Random& random) {
  const std::size_t limit = statistics().hard_limit;
  graph.memory_is_tight = limit != 0 && limit <= 128 * mib;
  graph.most_live_bytes = graph.memory_is_tight ? limit / 16 : random.pick({2 * mib, 8 * mib});

  const Mutator mutator;
  Factory factory(graph, random, graph.shadows);
  std::size_t length = 5;
  for (auto& shelf : graph.shelves) {
    graph.set(shelf, &shelf == &graph.shelves[3] ? factory.records(length) : factory.references(length));
    length = length * 3 + 1;  // The last may be a large object.
  }
  Held frozen;
  for (auto& entry : graph.frozen) graph.set(entry, frozen = factory.frozen(frozen));
  graph.stacks.create();
}

// Stops the other threads wherever they are, as often as it can while still letting them run.
void interrupt(const std::stop_token& stop, std::uint64_t seed) {
  for (Random random(seed); !stop.stop_requested();) {
    collect(random.one_in(200) ? 2 : random.one_in(16) ? 1 : 0);
    std::this_thread::sleep_for(std::chrono::microseconds(random.below(100)));
  }
}

void exhaust(Graph& graph, std::uint64_t seed) try {
  const Mutator mutator;
  Random random(seed);
  exhaust_memory(random);
} catch (const OutOfMemory&) {
  graph.exhaustions.fetch_add(1);
}

void play_round(Graph& graph, const Options& options, Random& random) {
  const auto until = Clock::now() + std::chrono::milliseconds(10 + random.below(200));
  const bool induce = random.one_in(2);  // The other rounds let the heap fill as it will.
  std::vector<Shadows> made(options.threads);
  {
    std::jthread interrupter;
    if (options.preempt) interrupter = std::jthread(interrupt, random.word());
    std::vector<std::jthread> threads;
    threads.reserve(made.size() + 1);
    if (graph.memory_is_tight && (graph.exhaustions.load() == 0 || random.one_in(8)))
      threads.emplace_back(exhaust, std::ref(graph), random.word());
    for (Shadows& shadows : made) {
      threads.emplace_back([&, seed = random.word()] {
        Actor(graph, seed, shadows).run(until, 2 * graph.most_live_bytes / options.threads, induce);
      });
    }
    const Watcher watcher(random);
    threads.clear();
  }
  for (Shadows& shadows : made) std::move(shadows.begin(), shadows.end(), std::back_inserter(graph.shadows));
}

// One round can have a thousand collections, which under emulation take minutes. So each that ends counts as progress,
// though not for ever: collecting in vain is a hang too.
void follow_collections(const std::stop_token& stop, Clock::time_point until) {
  for (auto seen = statistics().collections; !stop.stop_requested() && Clock::now() < until;) {
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
    if (const auto now = statistics().collections; std::exchange(seen, now) != now) note_progress();
  }
}

void print_totals(const Graph& graph) {
  const auto collections = statistics().collections;
  std::printf("  clean: %" PRIu64 " steps; %" PRIu64 " gen0, %" PRIu64 " gen1 and %" PRIu64
              " gen2 collections; %zu objects live, %" PRIu64 " finalized, %" PRIu64 " destroyed; %" PRIu64
              " times out of memory\n",
              graph.steps.load(), collections[0], collections[1], collections[2], graph.shadows.size(),
              graph.finalized.load(), graph.destroyed.load(), graph.exhaustions.load());
}

}  // namespace

void run(const Options& options) {
  constexpr std::size_t most_shadows = 500'000;
  Random random(options.seed);
  const auto graph = std::make_unique<Graph>(!options.preempt);
  {
    const Runtime runtime;
    const auto end = Clock::now() + std::chrono::milliseconds(static_cast<std::int64_t>(options.seconds * 1000));
    const std::jthread follower(follow_collections, end + std::chrono::minutes(10));
    plant(*graph, random);
    for (bool last = false; !last;) {
      play_round(*graph, options, random);
      last = Clock::now() >= end && graph->steps.load() >= options.steps;
      audit(*graph);
      note_progress();
      if (last || random.one_in(12) || graph->shadows.size() > most_shadows) {
        audit_exactly(*graph, random.pick({CollectionMode::blocking, CollectionMode::compacting}));
        check_census(*graph);
      }
    }
    print_totals(*graph);
  }
  for (const auto& shadow : graph->shadows) {
    if (shadow->destructor_owed.load()) fault(*shadow, "the runtime ended without running a destructor");
    if (shadow->long_weak_self) fault(*shadow, "a handle outlives its runtime");
  }
}

}  // namespace harrow::stress
