// The runtime as a whole: its threads, settings and limit, and steering and watching its collections.
#include <sched.h>

#include <barrier>
#include <filesystem>
#include <fstream>
#include <future>
#include <mutex>
#include <set>
#include <thread>

#include "tests/api/helpers.hpp"
#include "tests/support/scoped_variable.hpp"

namespace harrow::tests::api::control {

using Catch::Matchers::ContainsSubstring;
using namespace std::chrono_literals;

class CapturedLog {
 public:
  CapturedLog() {
    set_log_handler([this](LogLevel, std::string_view line) {
      const std::lock_guard guard(mutex_);
      text_.append(line) += '\n';
    });
  }
  ~CapturedLog() { set_log_handler({}); }

  std::string text() {
    const std::lock_guard guard(mutex_);
    return text_;
  }

 private:
  std::mutex mutex_;
  std::string text_;  // Under mutex_.
};

std::set<int> cpus_of(pid_t thread) {
  cpu_set_t mask{};
  REQUIRE(sched_getaffinity(thread, sizeof mask, &mask) == 0);
  std::set<int> cpus;
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (CPU_ISSET(cpu, &mask)) cpus.insert(cpu);
  }
  return cpus;
}

// The CPUs that each GC thread may use.
std::multiset<std::set<int>> gc_threads() {
  std::multiset<std::set<int>> threads;
  for (const auto& task : std::filesystem::directory_iterator("/proc/self/task")) {
    std::string name;
    std::ifstream(task.path() / "comm") >> name;
    if (name.starts_with("harrow-gc")) threads.insert(cpus_of(std::stoi(task.path().filename())));
  }
  return threads;
}

TEST_CASE("There is one Runtime at a time, and nothing works without one", "[api]") {
  for (int life = 0; life < 3; ++life) {
    CHECK_THROWS_AS(Mutator(), std::logic_error);
    CHECK_THROWS_AS(collect(), std::logic_error);
    CHECK_THROWS_AS(statistics(), std::logic_error);
    CHECK_THROWS_AS(Runtime({.heap_count = 0}), SettingsError);
    const Runtime runtime;
    CHECK_THROWS_AS(Runtime(), std::logic_error);
    CHECK(statistics().allocated_bytes == 0);
    const auto head = mutate([] { return Root<Node>(list(100)); });
    collect();
    CHECK(is_list(head, 100));
    CHECK(last_collection()->index == 1);
  }
}

TEST_CASE("Mutators and Blocking nest, and locals last as long as the outermost", "[api]") {
  const Runtime runtime(verified);
  const Blocking outside_any_mutator;
  const Mutator outer;
  Node* first = mutate([] { return node(1); });
  {
    const Blocking blocking;
    const Blocking again;
    const Mutator inner;
    first->next = node(2);
    collect_each_generation();
  }
  churn(mib);
  CHECK((first->key == 1 && first->next->key == 2));
}

TEST_CASE("GC threads are named, and pinned as the settings say", "[api]") {
  const std::set<int> allowed = cpus_of(0);
  const int count = static_cast<int>(allowed.size());
  SECTION("one to each CPU") {
    const Runtime runtime({.heap_count = count});
    std::multiset<std::set<int>> each;
    for (const int cpu : allowed) each.insert({cpu});
    CHECK(gc_threads() == each);
  }
  SECTION("within the ranges, with more heaps than CPUs") {
    const Runtime runtime({.heap_count = 3, .affinitize_ranges = std::to_string(*allowed.rbegin())});
    CHECK(gc_threads().count({*allowed.rbegin()}) == 3);
    CHECK(statistics().heaps == 3);
  }
  SECTION("not at all") {
    const Runtime runtime({.heap_count = 2, .no_affinitize = true});
    CHECK(gc_threads().count(allowed) == 2);
  }
  SECTION("unless the kernel refuses, which the log says") {
    const ScopedVariable force("HARROW_FORCE", "bind_refused");
    CapturedLog log;
    const Runtime runtime({.heap_count = 2});
    collect();
    CHECK(gc_threads().count(allowed) == 2);
    CHECK_THAT(log.text(), ContainsSubstring("runs unpinned"));
  }
}

TEST_CASE("Workstation mode has one heap and no GC threads", "[api]") {
  const Runtime runtime({.server = false, .gen0_size = mib, .verify = true});
  const auto head = mutate([] { return Root<Node>(list(100'000)); });
  collect();
  CHECK(is_list(head, 100'000));
  CHECK(gc_threads().empty());
  CHECK((statistics().heaps == 1 && last_collection()->workers == 1));
}

TEST_CASE("Settings are safe at their extremes", "[api]") {
  const Settings settings = GENERATE(
      Settings{.heap_count = 8, .gen0_size = 64 * kib, .loh_threshold = 256 * kib, .max_tenuring_age = 15},
      Settings{.heap_count = 1, .gen0_size = 64 * kib, .loh_threshold = 4 * kib, .max_tenuring_age = 0},
      Settings{.heap_count = 3, .heap_hard_limit = 8 * mib, .gen0_size = 64 * kib * mib, .conserve_memory = 9},
      Settings{.heap_count = 64, .heap_hard_limit = 8 * mib, .loh_threshold = 256 * kib, .high_memory_percent = 1});
  CAPTURE(settings.heap_count.value());
  const Runtime runtime(settings);
  std::array<Root<Array<Ref<Node>>>, 4> recent;
  for (std::size_t step = 0; step < 200; ++step) {
    const Mutator mutator;
    auto& array = recent[step % recent.size()];
    if (array) REQUIRE(is_list(array->back(), 500));
    const std::size_t length = 1 + step * step;
    array = step % 3 ? make_array<Ref<Node>>(length) : make_pinned_array<Ref<Node>>(length);
    array->back() = list(500);
  }
  CHECK(collections() > 0);
}

TEST_CASE("The threshold decides which objects are large", "[api]") {
  const std::size_t threshold = GENERATE(4 * kib, 85'000, 256 * kib);
  const Runtime runtime({.loh_threshold = threshold});
  const Mutator mutator;
  churn(256 * kib);
  CHECK(generation_of(make_array<char>(threshold - 24)) == 0);
  CHECK(generation_of(make_array<char>(threshold - 16)) == 2);
}

TEST_CASE("A survivor is tenured by the maximum age", "[api]") {
  const int age = GENERATE(0, 1, 3, 15);
  const Runtime runtime({.gen0_size = 16 * mib, .max_tenuring_age = age, .verify = true});
  const auto root = mutate([] { return Root<Node>(node(1)); });
  const auto generation = [&] { return mutate([&] { return generation_of(root.get()); }); };
  CHECK(generation() == 0);
  churn(mib);
  collect(1);
  CHECK(generation() == (age == 0 ? 2 : 1));
  for (int survived = 0; survived < age; ++survived) collect(1);
  CHECK(generation() == 2);
  CHECK(last_collection()->tenuring_threshold <= age);
}

TEST_CASE("A full heap throws OutOfMemory after compacting, and stays usable", "[api]") {
  const std::size_t bytes = GENERATE(100, 20 * kib, mib);
  const bool pinned = GENERATE(false, true);
  CAPTURE(bytes, pinned);
  constexpr std::size_t limit = 32 * mib;
  const Runtime runtime({.heap_count = 2, .heap_hard_limit = limit});
  const auto head = mutate([] { return Root<Node>(list(1000)); });
  for (int round = 0; round < 2; ++round) {
    std::vector<Root<Array<char>>> kept;
    try {
      const Mutator mutator;
      while (kept.size() <= limit / bytes) {
        kept.emplace_back(pinned ? make_pinned_array<char>(bytes) : make_array<char>(bytes))->back() = 'k';
      }
      FAIL("the limit was passed");
    } catch (const OutOfMemory& error) {
      CHECK_THAT(error.what(), ContainsSubstring("HARROW_HEAP_HARD_LIMIT"));
      CHECK((error.details().limit_bytes == limit && error.details().requested_bytes >= bytes));
      CHECK(error.details().live_bytes >= kept.size() * bytes);
    }
    CHECK(kept.size() * bytes > limit / 2);
    CHECK(statistics().committed_bytes <= limit);
    CHECK((last_collection()->generation == 2 && last_collection()->compacted));
    CHECK(is_list(head, 1000));
    CHECK(mutate([&] { return std::ranges::all_of(kept, [](const auto& array) { return array->back() == 'k'; }); }));
  }
}

TEST_CASE("A size that no heap could hold is refused with no collection", "[api]") {
  const Runtime runtime({.heap_hard_limit = 64 * mib});
  const Mutator mutator;
  for (const std::size_t length : {SIZE_MAX, SIZE_MAX - 15, SIZE_MAX / 8 + 2, SIZE_MAX / 2, 65 * mib}) {
    CHECK_THROWS_AS(make_array<char>(length), OutOfMemory);
    CHECK_THROWS_AS(make_array<Ref<Node>>(length), OutOfMemory);
    CHECK_THROWS_AS(make_pinned_array<long double>(length), OutOfMemory);
  }
  CHECK(collections() == 0);
  CHECK(node(1)->key == 1);
}

TEST_CASE("A collection is induced by generation and mode", "[api]") {
  const Runtime runtime(verified);
  CHECK_THROWS_AS(collect(3), std::invalid_argument);
  CHECK_THROWS_AS(collect(-1), std::invalid_argument);
  for (const int generation : {0, 1, 2}) collect(generation, CollectionMode::optimized);
  CHECK(collections() == 0);
  for (const int generation : {0, 1, 2}) {
    collect(generation);
    CHECK((last_collection()->generation == generation && last_collection()->trigger == Trigger::induced));
  }
  CHECK(statistics().collections == std::array<std::uint64_t, 3>{1, 1, 1});
  churn(12 * mib);
  collect(0, CollectionMode::optimized);
  CHECK(collections() == 4);
  collect(0, CollectionMode::aggressive);
  CHECK(last_collection()->generation == 2);
  CHECK(statistics().committed_bytes < 4 * mib);
}

TEST_CASE("collect() compacts small objects, and large ones when asked", "[api]") {
  const Runtime runtime(verified);
  std::vector<Root<Array<char>>> arrays;
  mutate([&] {
    for (int count = 0; count < 20'000; ++count) arrays.emplace_back(make_array<char>(count % 999 ? 200 : 100'000));
  });
  collect();
  for (std::size_t index = 0; index < arrays.size(); index += 10) arrays[index].reset();
  collect();
  CHECK(last_collection()->after.gen2.fragmentation < 16 * kib);
  const auto last_large = [&] { return mutate([&] { return address(arrays[19 * 999].get()); }); };
  const std::uintptr_t before = last_large();
  collect();
  CHECK(last_large() == before);
  compact_large_objects_once();
  collect(2);
  CHECK(last_large() != before);
}

TEST_CASE("Each collection leaves a record and a line in the log", "[api]") {
  const ScopedVariable force("HARROW_FORCE", "wake_workers");
  CapturedLog log;
  const Runtime runtime({.heap_count = 2, .gen0_size = mib, .log = LogLevel::info});
  const auto head = mutate([] { return Root<Node>(list(100'000)); });
  churn(4 * mib);
  mutate([&] {
    for (Node* at = head.get(); at && at->next; at = at->next) at->next = at->next->next;
  });
  collect();

  const std::vector<CollectionRecord> records = collection_records();
  REQUIRE(records.size() == collections());
  CHECK((records.size() > 4 && records.front().trigger == Trigger::alloc_small));
  CHECK(collection_records(records.size() - 1).size() == 1);
  std::chrono::nanoseconds paused{};
  std::chrono::nanoseconds ended{};
  std::uint64_t index = 0;
  std::uint64_t allocated = 0;
  for (const CollectionRecord& record : records) {
    const PhaseTimes& times = record.phases;
    CHECK((record.index == ++index && record.start >= ended && record.heaps == 2 && record.workers == 2));
    CHECK(times.suspend + times.roots + times.copy + times.mark + times.weak + times.plan + times.relocate +
              times.compact + times.sweep <=
          record.pause);
    CHECK((record.generation == 2 ? times.mark : times.copy) > 0ns);
    CHECK((!record.generation_reason.empty() && !record.gen0_reason.empty() && !record.joins.empty()));
    for (const JoinRecord& join : record.joins) {
      REQUIRE((!join.name.empty() && join.workers.size() == 2));
      CHECK(join.workers[0].work + join.workers[1].work > 0ns);
      for (const WorkerTime& worker : join.workers) CHECK((worker.wait >= 0ns && worker.work <= join.elapsed));
    }
    CHECK_THAT(log.text(),
               ContainsSubstring("GC " + std::to_string(index) + " gen" + std::to_string(record.generation) + " " +
                                 std::string(name(record.trigger)) + ": pause "));
    ended = record.start + record.pause;
    paused += record.pause;
    allocated += record.allocated_bytes;
  }
  const PhaseTimes& full = records.back().phases;
  CHECK((full.plan > 0ns && full.relocate > 0ns && full.compact > 0ns && full.sweep > 0ns));
  CHECK(statistics().total_pause == paused);
  CHECK(allocated == 100'000 * 24 + 4 * mib);
  CHECK(statistics().allocated_bytes == allocated);
  CHECK(statistics().heap_bytes == 50'000 * 24);
  CHECK_THAT(log.text(), ContainsSubstring("HARROW_HEAP_COUNT = 2"));
}

struct Finalizable {
  void finalize() {}
  void trace(auto&) {}
};

TEST_CASE("The last collection of each kind describes the memory that it saw", "[api]") {
  const Runtime runtime({.heap_hard_limit = 256 * mib, .gen0_size = 16 * mib, .high_memory_percent = 50});
  CHECK(!last_collection());
  const auto small = mutate([] { return Root<Node>(list(1000)); });
  const auto pin = mutate([] { return Pinned<Node>(node(0)); });
  const auto large = mutate([] { return Root<void>(make_array<char>(mib - 16)); });
  const auto immovable = mutate([] { return Root<void>(make_pinned_array<char>(8 * kib - 16)); });
  mutate([] { keep_alive(make<Finalizable>()); });
  churn(mib);
  collect_and_finalize(0);
  CHECK(!last_collection(CollectionKind::full_blocking));
  collect();

  const CollectionRecord young = last_collection(CollectionKind::young).value();
  const CollectionRecord full = last_collection(CollectionKind::full_blocking).value();
  const auto used = [](SpaceSize space) { return space.size - space.fragmentation; };
  CHECK((young.index == 1 && young.generation == 0 && full.index == 2 && full.compacted));
  CHECK(young.finalizers_pending == 1);
  CHECK(young.survived_bytes == 1001 * 24 + 8 * kib + 16);
  CHECK(used(young.before.gen0) == mib + 1001 * 24 + 16 + 8 * kib);
  CHECK(used(young.after.pinned) == 8 * kib);
  CHECK(used(young.before.large) == mib);
  CHECK(used(full.after.gen2) == 1001 * 24);
  CHECK(used(full.after.large) == mib);
  CHECK(used(full.after.pinned) == 8 * kib);
  CHECK(full.after.gen0.size + full.after.gen1.size == 0);
  CHECK(full.survived_bytes == full.after.size() - full.after.fragmentation());
  CHECK(full.pinned_objects == 1);
  CHECK(full.committed_bytes >= full.after.size());
  CHECK((full.available_bytes == 256 * mib && full.high_load_bytes == 128 * mib));
  CHECK((full.load_bytes > 0 && full.load_bytes <= full.available_bytes));
  CHECK((full.pause_share > 0 && full.pause_share < 1));

  for (int count = 0; count < 1100; ++count) collect(0);
  CHECK(collection_records().size() == 1024);
  CHECK(last_collection(CollectionKind::full_blocking)->index == 2);
  CHECK(last_collection()->index == 1102);
}

TEST_CASE("A thread's allocated bytes are exact, whatever others do", "[api]") {
  const Runtime runtime({.heap_count = 2, .gen0_size = 256 * kib});
  const auto miscounts = [] {
    int wrong = 0;
    std::uint64_t expected = 0;
    for (std::size_t step = 0; step < 1500; ++step) {
      wrong += thread_allocated_bytes() != expected;
      const Mutator mutator;
      const std::size_t words = step % 100 == 0 ? 20'000 : step;
      keep_alive(step % 2 ? make_array<double>(words) : make_pinned_array<double>(words));
      keep_alive(make_array<long double>(1));
      keep_alive(node(0));
      expected += 16 + 8 * words + 8 + alignof(long double) + sizeof(long double) + 24;
      wrong += thread_allocated_bytes() != expected;
    }
    return wrong;
  };
  auto first = std::async(std::launch::async, miscounts);
  auto second = std::async(std::launch::async, miscounts);
  CHECK(first.get() + second.get() == 0);
  CHECK(collections() > 0);
}

TEST_CASE("A no-GC region has exact statuses", "[api]") {
  const Runtime runtime({.heap_count = 2, .heap_hard_limit = 64 * mib, .gen0_size = 64 * kib, .verify = true});
  const auto large = [](std::size_t bytes) { return mutate([&] { return Root<void>(make_array<char>(bytes - 16)); }); };
  SECTION("bad budgets") {
    CHECK_THROWS_AS(start_no_gc_region({}), std::invalid_argument);
    CHECK_THROWS_AS(start_no_gc_region({.total_bytes = 1, .large_bytes = 2}), std::invalid_argument);
    CHECK(start_no_gc_region({.total_bytes = 65 * mib}) == NoGcStart::too_large);
    CHECK(start_no_gc_region({.total_bytes = SIZE_MAX}) == NoGcStart::too_large);
    CHECK(collections() == 0);
  }
  SECTION("all of the budget may be spent") {
    REQUIRE(start_no_gc_region({.total_bytes = 12 * mib, .large_bytes = 4 * mib}) == NoGcStart::started);
    CHECK(start_no_gc_region({.total_bytes = 1}) == NoGcStart::already_started);
    churn(8 * mib);
    large(4 * mib);
    collect(0, CollectionMode::optimized);
    add_memory_pressure(1024 * mib);
    CHECK(collections() == 0);
    CHECK(end_no_gc_region() == NoGcEnd::ended);
  }
  SECTION("overspending") {
    REQUIRE(start_no_gc_region({.total_bytes = mib}) == NoGcStart::started);
    if (GENERATE(false, true)) large(mib + 8);
    else churn(mib + 16 * kib);
    CHECK(collections() > 0);
    CHECK(end_no_gc_region() == NoGcEnd::allocation_exceeded);
  }
  SECTION("an induced collection") {
    REQUIRE(start_no_gc_region({.total_bytes = mib}) == NoGcStart::started);
    collect(0);
    CHECK(end_no_gc_region() == NoGcEnd::collection_induced);
  }
  SECTION("making room") {
    Root<void> hog = large(48 * mib);
    NoGcBudget budget{.total_bytes = 24 * mib, .large_bytes = 0};
    CHECK(start_no_gc_region(budget) == NoGcStart::no_memory);
    hog.reset();
    const std::uint64_t full = statistics().collections[2];
    CHECK(start_no_gc_region({.total_bytes = 24 * mib, .large_bytes = 0, .may_collect_fully = false}) ==
          NoGcStart::no_memory);
    CHECK(statistics().collections[2] == full);
    CHECK(start_no_gc_region(budget) == NoGcStart::started);
    CHECK(last_collection()->trigger == Trigger::no_gc_region);
    churn(24 * mib);
    CHECK(end_no_gc_region() == NoGcEnd::ended);
  }
  CHECK(end_no_gc_region() == NoGcEnd::not_started);
}

TEST_CASE("Threads share the budget of a no-GC region to its last byte", "[api]") {
  const Runtime runtime({.heap_count = 2, .gen0_size = 64 * kib});
  constexpr int threads = 3;
  constexpr int regions = 50;
  constexpr std::size_t each = 64 * kib + 5000 + 64;
  int phase = 0;
  int kept = 0;
  std::uint64_t before = 0;
  std::barrier barrier(threads, [&]() noexcept {
    if (phase > 0) kept += collections() == before && end_no_gc_region() == NoGcEnd::ended;
    if (phase++ < regions) start_no_gc_region({.total_bytes = threads * each, .large_bytes = 0});
    before = collections();
  });
  const auto spend = [&] {
    for (int region = 0; region < regions; ++region) {
      barrier.arrive_and_wait();
      churn(64 * kib);
      mutate([] { keep_alive(make_array<char>(5000 - 16)), keep_alive(make_pinned_array<char>(64 - 16)); });
    }
    barrier.arrive_and_wait();
  };
  { const std::array<std::jthread, threads> all{std::jthread(spend), std::jthread(spend), std::jthread(spend)}; }
  CHECK(kept == regions);
  CHECK(collections() > 0);
}

struct Wrapper {
  explicit Wrapper(std::atomic<int>& count) : alive(&count) {
    ++*alive;
    add_memory_pressure(mib);
  }
  ~Wrapper() {
    remove_memory_pressure(mib);
    --*alive;
  }
  void trace(auto&) {}
  std::atomic<int>* alive;
};

TEST_CASE("Declared native memory brings young collections, unless it is released by hand", "[api]") {
  std::atomic<int> alive{0};
  const Runtime runtime(verified);
  for (int count = 0; count < 1000; ++count) {
    add_memory_pressure(mib);
    remove_memory_pressure(mib);
  }
  CHECK(collections() == 0);
  int most = 0;
  for (int count = 0; count < 1000; ++count) {
    mutate([&] { keep_alive(make<Wrapper>(alive)); });
    wait_for_pending_finalizers();
    most = std::max(most, alive.load());
  }
  CHECK(most < 200);
  CHECK(last_collection()->trigger == Trigger::external_memory);
  CHECK(statistics().collections[2] <= 1);
}

TEST_CASE("Notice comes before a full collection, and after it", "[api]") {
  const bool large = GENERATE(false, true);
  const int percent = GENERATE(30, 99);
  const bool concurrent = GENERATE(false, true);
  CAPTURE(large, percent, concurrent);
  const Runtime runtime({.heap_count = 2, .gen0_size = mib, .concurrent = concurrent});
  CHECK(wait_for_full_collection_approach() == Notice::not_requested);
  CHECK_THROWS_AS(request_full_collection_notice(0, 50), std::invalid_argument);
  CHECK_THROWS_AS(request_full_collection_notice(50, 100), std::invalid_argument);
  request_full_collection_notice(percent, percent);
  CHECK(wait_for_full_collection_approach(1ms) == Notice::timed_out);

  std::vector<Root<void>> kept;
  const auto grow = [&] {
    mutate([&] { large ? kept.emplace_back(make_array<char>(100'000)) : kept.emplace_back(list(4000)); });
  };
  while (wait_for_full_collection_approach(0ms) == Notice::timed_out) grow();
  CHECK(statistics().collections[2] == 0);
  CHECK(wait_for_full_collection_end(0ms) == Notice::timed_out);
  while (statistics().collections[2] == 0) grow();
  // The next may be announced before a slow waiter has heard of this one's end.
  for (int more = 0; more < 20; ++more) grow();
  CHECK(wait_for_full_collection_end(60s) == Notice::arrived);
}

TEST_CASE("Cancelling the notice releases whoever waits for it", "[api]") {
  const Runtime runtime(verified);
  Notice notice = Notice::not_requested;
  // The waiter may come too late, and find no request.
  while (notice == Notice::not_requested) {
    request_full_collection_notice(10, 10);
    auto waiter = std::async(std::launch::async, [] {
      return mutate([] { return wait_for_full_collection_approach(std::chrono::nanoseconds::max()); });
    });
    CHECK(waiter.wait_for(10ms) == std::future_status::timeout);
    collect(0);
    cancel_full_collection_notice();
    notice = waiter.get();
  }
  CHECK(notice == Notice::cancelled);
}

}  // namespace harrow::tests::api::control
