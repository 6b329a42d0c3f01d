// What a collection does: its generation, what it moves, and whether it is the last before OutOfMemory.
#include "server/policy/budgets.hpp"
#include "server/policy/compaction.hpp"
#include "server/policy/condemn.hpp"
#include "server/policy/exhaustion.hpp"
#include "server/policy/memory.hpp"
#include "server/policy/work.hpp"
#include "tests/support/catch.hpp"

using namespace harrow::server::policy;
using namespace std::chrono_literals;
using harrow::Trigger;

namespace {

// A program under a limit of 256 MiB, which tenures 500 MiB a second.
struct LimitedHeap {
  static constexpr Bytes limit = 256 * mib;
  Bytes live = 0;
  Exhaustion exhaustion{};

  [[nodiscard]] Bytes room() const { return assess_memory({.hard_limit = limit, .in_use = scaled(live, 1.045)}).room; }

  // Spends the old budget, of which a share leaks, and collects. False if the allocation is failed.
  bool cycle(double leak) {
    const Bytes budget = old_budget({.live = live, .room = room()}).value;
    live += scaled(std::min(budget, room()), leak);
    const bool thorough = choose_compaction({.last_resort = exhaustion.last_resort}).thorough;
    exhaustion =
        next_exhaustion(exhaustion, {limit, room(), full_work(live), Seconds{share(budget, 500 * mib)}, thorough});
    return !exhaustion.give_up;
  }
};

}  // namespace

TEST_CASE("the generation follows the trigger, the budgets and the memory", "[policy]") {
  const std::vector<std::pair<CondemnSnapshot, int>> rows{
      {{}, 0},
      {{.trigger = Trigger::induced, .requested = 0, .old_spent = mib, .old_budget = mib}, 0},
      {{.trigger = Trigger::induced, .requested = 2, .provisional = true}, 2},
      {{.trigger = Trigger::out_of_space, .provisional = true}, 2},
      {{.trigger = Trigger::alloc_large, .provisional = true}, 2},
      {{.requested = 1}, 1},
      {{.requested = 2}, 2},
      {{.requested = 1, .old_spent = mib, .old_budget = mib}, 2},
      {{.gen1_size = mib, .gen1_spent = mib, .gen1_budget = 2 * mib}, 0},
      {{.gen1_size = mib, .gen1_spent = mib, .gen1_budget = mib}, 1},
      {{.gen1_size = mib, .tenuring_threshold = 0}, 1},
      {{.gen1_size = 0, .tenuring_threshold = 0}, 0},
      {{.gen1_size = mib, .cards_kept = 1000}, 0},
      {{.gen1_size = mib, .cards_kept = 100000}, 1},
      {{.gen1_size = mib, .room = 2 * mib}, 1},
      {{.old_spent = 60 * mib, .old_budget = 100 * mib, .pressure = Pressure::high}, 0},
      {{.old_spent = 80 * mib, .old_budget = 100 * mib, .pressure = Pressure::high}, 2},
      {{.old_spent = 60 * mib, .old_budget = 100 * mib, .pressure = Pressure::very_high}, 2},
      {{.old_spent = 10 * mib, .room = 4 * mib}, 2},
      {{.old_spent = 0, .room = 0, .pressure = Pressure::very_high}, 0},
  };
  for (std::size_t row = 0; row < rows.size(); ++row) {
    CAPTURE(row);
    CHECK(condemn(rows[row].first).generation == rows[row].second);
    CHECK_FALSE(condemn(rows[row].first).reason.empty());
  }
}

TEST_CASE("provisional mode puts a full collection off until gen2 must grow", "[policy]") {
  CHECK(provisional_mode({false, Pressure::high, 100, 80, 9}).value);
  CHECK_FALSE(provisional_mode({false, Pressure::high, 100, 80, 6}).value);
  CHECK(provisional_mode({true, Pressure::high, 100, 80, 6}).value);
  CHECK_FALSE(provisional_mode({true, Pressure::high, 100, 80, 2}).value);
  CHECK_FALSE(provisional_mode({true, Pressure::high, 100, 40, 20}).value);
  CHECK_FALSE(provisional_mode({true, Pressure::normal, 100, 80, 20}).value);

  const Condemned stand_in = condemn({.old_spent = mib, .old_budget = mib, .provisional = true});
  CHECK(stand_in.generation == 1);
  CHECK_FALSE(full_must_follow(stand_in, 0).value);
  CHECK(full_must_follow(stand_in, mib).value);
  CHECK_FALSE(full_must_follow(condemn({.requested = 1, .provisional = true}), mib).value);
}

TEST_CASE("notice of a full collection comes earlier with a larger threshold", "[policy]") {
  CHECK_FALSE(full_is_approaching({85, 0, 100, 0, 10, 50}).value);
  CHECK(full_is_approaching({85, 0, 100, 0, 20, 1}).value);
  CHECK(full_is_approaching({85, 0, 100, 10, 10, 1}).value);
  CHECK(full_is_approaching({0, 60, 100, 0, 1, 50}).value);
  CHECK_FALSE(full_is_approaching({0, 0, 100, 0, 99, 99}).value);
}

TEST_CASE("compaction goes further as memory gets scarcer", "[policy]") {
  struct Row {
    CompactionSnapshot snapshot;
    double dense_share;
    bool large;
  };
  constexpr Bytes size = 100 * mib;
  const std::vector<Row> rows{
      {{}, 0, false},
      {{.small_live = 90 * mib, .small_size = size}, 0, false},
      {{.small_live = 60 * mib, .small_size = size}, 0.85, false},
      {{.small_live = 90 * mib, .small_size = size, .idle = true}, 0.95, false},
      {{.small_live = 90 * mib, .small_size = size, .pressure = Pressure::high}, 0.95, false},
      {{.small_live = 97 * mib, .small_size = size, .pressure = Pressure::very_high}, 0.98, false},
      {{.small_live = 90 * mib, .small_size = size, .room = 30 * mib}, 0.95, false},
      {{.small_live = 90 * mib, .small_size = size, .room = 5 * mib}, 1, false},
      {{.small_live = 80 * mib, .small_size = size, .conserve = 7}, 0.925, false},
      {{.small_live = size - 8, .small_size = size, .requested = true}, 1, false},
      {{.large_size = size, .large_fragmentation = 40 * mib, .pressure = Pressure::high}, 0, false},
      {{.large_size = size, .large_fragmentation = 40 * mib, .conserve = 7}, 0, true},
      {{.large_size = size, .large_fragmentation = mib, .large_requested = true}, 0, true},
      {{.large_size = size, .large_fragmentation = mib, .trigger = Trigger::out_of_space}, 1, true},
      {{.large_size = size, .large_fragmentation = mib, .last_resort = true}, 1, true},
  };
  for (std::size_t row = 0; row < rows.size(); ++row) {
    CAPTURE(row);
    const Compaction compaction = choose_compaction(rows[row].snapshot);
    CHECK(compaction.compact == (rows[row].dense_share > 0));
    CHECK(compaction.dense_share == Catch::Approx(rows[row].dense_share));
    CHECK(compaction.compact_large == rows[row].large);
  }
}

TEST_CASE("a leak ends in OutOfMemory, and dropping data ends that", "[policy]") {
  const double leak = GENERATE(1.0, 0.1);
  LimitedHeap heap;
  int collections = 0;
  while (collections < 1000 && heap.cycle(leak)) ++collections;
  CHECK(collections < 25 / leak);
  CHECK(heap.live > scaled(LimitedHeap::limit, 0.93));
  CHECK_FALSE(heap.cycle(leak));
  heap.live /= 2;
  CHECK(heap.cycle(leak));
}

TEST_CASE("a heap that is merely full keeps working", "[policy]") {
  LimitedHeap heap{scaled(LimitedHeap::limit, GENERATE(0.8, 0.85, 0.9))};
  for (int i = 0; i < 50; ++i) REQUIRE(heap.cycle(0));

  const ExhaustionSnapshot snapshot =
      GENERATE(ExhaustionSnapshot{256 * mib, mib, 50ms, 1s, true}, ExhaustionSnapshot{256 * mib, mib, 50ms, 0s, false},
               ExhaustionSnapshot{256 * mib, mib, 50ms, 0s, true, true});
  Exhaustion exhaustion;
  for (int i = 0; i < 50; ++i) exhaustion = next_exhaustion(exhaustion, snapshot);
  CHECK_FALSE(exhaustion.give_up);
}
