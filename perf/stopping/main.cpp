// Measures the time to stop the world with one thread spinning and 50 asleep on a mutex, none of them cooperating.
// Then counts the rescues in full collections with no such threads, which on a quiet machine are all needless.
#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdio>
#include <latch>
#include <mutex>
#include <thread>
#include <vector>

#include "harrow/harrow.hpp"

namespace {

using namespace std::chrono_literals;

constexpr int sleepers = 50;
constexpr int collections = 1000;

struct Tree {
  harrow::Ref<Tree> left, right;
  void trace(auto& visit) { visit(left, right); }
};

Tree* make_tree(int depth) { return depth ? harrow::make<Tree>(make_tree(depth - 1), make_tree(depth - 1)) : nullptr; }

void measure_stopping() {
  std::mutex mutex;
  std::atomic<bool> done{false};
  std::latch inside(sleepers + 1);
  std::vector<std::jthread> threads(sleepers + 1);
  const std::lock_guard held(mutex);
  for (int index = 0; index <= sleepers; ++index) {
    threads[index] = std::jthread([&, index] {
      const harrow::Mutator mutator;
      inside.count_down();
      if (index < sleepers) {
        const std::lock_guard wait(mutex);
      }
      while (!done.load()) {
      }
    });
  }
  inside.wait();

  std::vector<double> times;
  int preempted = 0;
  for (int round = 0; round < collections; ++round) {
    std::this_thread::sleep_for(3ms);  // So that the threads are back where they were.
    harrow::collect(0);
    const harrow::CollectionRecord record = harrow::last_collection().value();
    times.push_back(std::chrono::duration<double, std::milli>(record.phases.suspend).count());
    preempted += record.blame.preempted_threads;
  }
  done.store(true);
  std::sort(times.begin(), times.end());
  std::printf("time to stop, %d collections, %.1f threads preempted in each: p50 %.3f ms, p99 %.3f ms, max %.3f ms\n",
              collections, static_cast<double>(preempted) / collections, times[collections / 2],
              times[collections * 99 / 100], times.back());
}

void count_rescues() {
  const harrow::Mutator mutator;
  const Tree* tree = make_tree(18);
  int with_rescue = 0;
  for (int round = 0; round < collections; ++round) {
    harrow::collect();
    with_rescue += harrow::last_collection().value().blame.rescues != 0;
  }
  harrow::keep_alive(tree);
  std::printf("full collections with a rescue: %d of %d, on %d worker(s)\n", with_rescue, collections,
              harrow::last_collection().value().workers);
}

}  // namespace

int main() {
  const harrow::Runtime runtime({.datas = false});
  measure_stopping();
  count_rescues();
}
