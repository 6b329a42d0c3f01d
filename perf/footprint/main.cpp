// harrow-footprint: how much memory the heap holds after a spike, and how full it can run under a limit.
#include <CLI/CLI.hpp>
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <ctime>
#include <future>
#include <random>
#include <thread>
#include <vector>

#include "harrow/harrow.hpp"
#include "perf/bench/process.hpp"

namespace {

using namespace std::chrono_literals;
using harrow::bench::status_mb;
using Bytes = harrow::Array<std::byte>;
using Table = harrow::Array<harrow::Ref<Bytes>>;

constexpr std::size_t kib = 1 << 10;
constexpr std::size_t mib = 1 << 20;

double in_mib(std::size_t bytes) { return static_cast<double>(bytes) / mib; }
double seconds() { return static_cast<double>(harrow::bench::nanos()) / 1e9; }
double cpu_seconds() { return static_cast<double>(std::clock()) / CLOCKS_PER_SEC; }

// Written all through, so that all of it is resident.
Bytes* make_bytes(std::size_t size) {
  Bytes* bytes = harrow::make_array<std::byte>(size);
  std::fill_n(bytes->data(), size, std::byte{1});
  return bytes;
}

struct Spike {
  std::size_t object_bytes = 256;
  std::size_t pin_every = 0;
};

// Survivors are drawn at random from the whole spike, so that nearly every page keeps one.
void spike(const Spike& options) {
  const harrow::Runtime runtime;
  const std::size_t count = 2048 * mib / (options.object_bytes + 24);  // With its header, length and slot.
  const std::size_t survivors = count * 100 / 2048;
  harrow::Root<Table> kept;
  std::vector<harrow::Pinned<Bytes>> pins;
  {
    const harrow::Mutator mutator;
    Table* all = harrow::make_array<harrow::Ref<Bytes>>(count);
    for (auto& slot : *all) slot = make_bytes(options.object_bytes);
    kept = harrow::make_array<harrow::Ref<Bytes>>(survivors);
    std::sample(all->begin(), all->end(), kept->begin(), survivors, std::mt19937_64{});
    for (std::size_t slot = 0; options.pin_every != 0 && slot < survivors; slot += options.pin_every)
      pins.emplace_back((*kept)[slot]);
  }
  std::printf("RSS at the peak: %.0f MiB\n", status_mb("VmRSS"));

  const double start = seconds();
  while (status_mb("VmRSS") >= 250 && seconds() - start < 15) std::this_thread::sleep_for(50ms);
  std::printf("RSS %.1f s after allocation stopped: %.0f MiB\n", seconds() - start, status_mb("VmRSS"));
  std::this_thread::sleep_for(3s);
  const double cpu = cpu_seconds();
  std::this_thread::sleep_for(4s);
  std::printf("RSS 7 s later: %.0f MiB, with %.0f MiB live\n", status_mb("VmRSS"),
              in_mib(harrow::statistics().heap_bytes));
  std::printf("CPU use while idle: %.3f%% of one CPU\n", 100 * (cpu_seconds() - cpu) / 4);
}

// Holds a constant number of bytes: each step drops random objects to make room for a new one.
class Pile {
 public:
  Pile(std::size_t bytes, std::size_t least, std::size_t most, unsigned seed)
      : goal_(bytes), sizes_(least, most), random_(seed) {
    // Twice the slots that the mean size needs.
    table_ = harrow::make_array<harrow::Ref<Bytes>>(4 * bytes / (least + most));
  }

  // Gives the bytes that it allocated.
  std::size_t step() {
    const std::size_t size = sizes_(random_);
    while (held_ + size > goal_ || count_ == table_->size()) {
      harrow::Ref<Bytes>& victim = (*table_)[random_() % count_];
      held_ -= victim->size();
      victim = (*table_)[--count_];
      (*table_)[count_] = nullptr;
    }
    (*table_)[count_++] = make_bytes(size);
    held_ += size;
    return size;
  }

 private:
  std::size_t goal_;
  std::size_t held_ = 0;
  std::size_t count_ = 0;
  std::uniform_int_distribution<std::size_t> sizes_;
  std::mt19937_64 random_;
  harrow::Root<Table> table_;
};

// Two threads keep 80% of the limit live, half of it in large objects, and replace all of it twenty times.
void churn() {
  constexpr std::size_t limit = 256 * mib;
  constexpr std::size_t share = limit / 5;
  const harrow::Runtime runtime{{.heap_hard_limit = limit}};
  const auto work = [](unsigned seed) {
    const harrow::Mutator mutator;
    std::vector<Pile> piles{{share, 16, 2 * kib, seed}, {share, 85'000, mib, seed}};
    for (std::size_t small = 0, large = 0; large < 21 * share;) {
      if (small < large) small += piles[0].step();
      else large += piles[1].step();
    }
    return piles;
  };
  const double start = seconds();
  auto other = std::async(std::launch::async, work, 1);
  const std::vector<Pile> ours = work(2);
  const std::vector<Pile> theirs = other.get();
  const double elapsed = seconds() - start;

  const harrow::Statistics totals = harrow::statistics();
  harrow::collect();
  const std::size_t live = harrow::statistics().heap_bytes;
  std::printf("Live: %.0f MiB, %.0f%% of the limit\n", in_mib(live), 100 * in_mib(live) / in_mib(limit));
  std::printf("Allocated with no failure: %.0f MiB in %.1f s\n", in_mib(totals.allocated_bytes), elapsed);
  std::printf("Full collections: %.0f; all pauses: %.0f%% of the time\n", static_cast<double>(totals.collections[2]),
              100 * std::chrono::duration<double>(totals.total_pause).count() / elapsed);
  std::printf("Peak RSS: %.0f MiB\n", status_mb("VmHWM"));
}

}  // namespace

int main(int argc, char** argv) try {
  CLI::App app{"Measures the memory that the heap holds."};
  app.require_subcommand(1);
  Spike options;
  CLI::App* command = app.add_subcommand("spike", "2 GiB falls to 100 MiB live, scattered, and allocation stops");
  command->add_option("--object-bytes", options.object_bytes, "The size of each object")
      ->check(CLI::Range(std::size_t{8}, 16 * mib))
      ->capture_default_str();
  command->add_option("--pin-every", options.pin_every, "Pins one survivor in this many")
      ->check(CLI::Range(std::size_t{1}, mib));
  command->callback([&] { spike(options); });
  app.add_subcommand("churn", "80% of a 256 MiB hard limit stays live while small and large objects are replaced")
      ->callback(churn);
  CLI11_PARSE(app, argc, argv);
} catch (const std::exception& error) {
  std::fprintf(stderr, "harrow-footprint: %s\n", error.what());
  return 1;
}
