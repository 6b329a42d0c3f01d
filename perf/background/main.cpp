// Measures background collection: how its pauses grow with the old heap, and the footprint under drifting sizes.
#include <CLI/CLI.hpp>
#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <harrow/harrow.hpp>
#include <random>
#include <thread>
#include <vector>

#include "perf/bench/figures.hpp"
#include "perf/bench/process.hpp"

namespace harrow::bench::background {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;
using Bytes = Array<std::byte>;

struct Entry {
  Ref<Bytes> payload;
  std::uint64_t key = 0;
  void trace(auto& visit) { visit(payload); }
};
using Table = Array<Ref<Entry>>;

constexpr double mib = 1 << 20;

struct Pauses {
  double young;
  double first;
  double last;
  std::size_t cycles;
};

// 200,000 requests a second. Each leaves 1 KB of garbage, and one in ten replaces an entry.
Pauses serve(std::size_t old_mib, std::size_t cycles) {
  const Runtime runtime;
  const Mutator mutator;
  std::minstd_rand random(1);
  const auto new_entry = [&] { return make<Entry>(make_array<std::byte>(32 + random() % 481), random()); };
  Table* table = make_array<Ref<Entry>>((old_mib << 20) / 324);
  for (Ref<Entry>& slot : *table) slot = new_entry();
  collect();

  const auto run_for = [&](Clock::duration time) {
    for (auto due = Clock::now(), end = due + time; due < end; due += 250us) {
      for (int request = 0; request < 50; ++request) {
        for (int part = 0; part < 8; ++part) keep_alive(make_array<std::byte>(112));
        if (request % 10 == 0) (*table)[random() % table->size()] = new_entry();
      }
      const Blocking blocking;
      std::this_thread::sleep_until(due);
    }
  };
  run_for(2s);

  const std::uint64_t settled = last_collection()->index;
  for (std::uint64_t done = statistics().background_collections, end = done + cycles; done < end; ++done) {
    run_for(300ms);
    collect(2, CollectionMode::background);
    while (statistics().background_collections == done) run_for(50ms);
  }
  std::vector<double> young;
  std::vector<double> first;
  std::vector<double> last;
  for (const CollectionRecord& record : collection_records(settled)) {
    if (record.trigger == Trigger::alloc_small && record.generation < 2) young.push_back(milliseconds(record.pause));
    if (!record.concurrent) continue;
    first.push_back(milliseconds(record.background.first_pause));
    last.push_back(milliseconds(record.background.final_pause));
  }
  return {median(young), median(first), median(last), first.size()};
}

void scale(std::size_t cycles) {
  const Pauses small = serve(100, 3 * cycles);
  const Pauses large = serve(1000, cycles);
  std::printf("| Median pause, ms | 100 MiB (%zu cycles) | 1,000 MiB (%zu cycles) | Ratio |\n|---|--:|--:|--:|\n",
              small.cycles, large.cycles);
  const auto row = [&](const char* name, double Pauses::*pause) {
    std::printf("| %s | %.2f | %.2f | %.2f |\n", name, small.*pause, large.*pause, large.*pause / small.*pause);
  };
  row("young", &Pauses::young);
  row("background, first", &Pauses::first);
  row("background, final", &Pauses::last);
}

// Holds 256 MiB in objects whose typical size swings between 64 bytes and 8 KiB every two minutes. One object in
// twenty lives a hundred times as long, so that regions do not simply empty.
void drift(std::chrono::seconds length) {
  constexpr std::size_t wanted = 256 << 20;
  constexpr std::size_t churn_per_tick = 200 << 10;  // 40 MB a second.
  const Runtime runtime;
  const Mutator mutator;
  std::minstd_rand random(1);
  struct Pile {
    Vector<Ref<Bytes>> objects;
    std::size_t bytes = 0;
  } brief, lasting;

  const auto start = Clock::now();
  double worst = 0;
  std::uint64_t blocking_before = 0;
  for (int tick = 0; Clock::now() - start < length; ++tick) {
    const double phase = std::chrono::duration<double>(Clock::now() - start) / 120s;
    const auto typical = static_cast<std::size_t>(std::exp2(9.5 + 3.5 * std::cos(2 * M_PI * phase)));
    for (std::size_t made = 0; made < churn_per_tick || brief.bytes + lasting.bytes < wanted / 8 * 7;) {
      const std::size_t size = typical / 2 + random() % typical;
      Pile& pile = random() % 20 == 0 ? lasting : brief;
      pile.objects.push_back(make_array<std::byte>(size));
      pile.bytes += size + 16;
      made += size + 16;
      while (brief.bytes + lasting.bytes > wanted) {
        Pile& victim = random() % (brief.objects.size() + lasting.objects.size() / 100) < brief.objects.size() &&
                               lasting.bytes < wanted / 4
                           ? brief
                           : lasting;
        Ref<Bytes>& slot = victim.objects[random() % victim.objects.size()];
        victim.bytes -= slot->size() + 16;
        slot = victim.objects.back();
        victim.objects.pop_back();
      }
    }
    const Statistics totals = statistics();
    if (tick == 0) blocking_before = totals.collections[2] - totals.background_collections;
    if (tick % 20 == 0) {
      const std::size_t live =
          brief.bytes + lasting.bytes + 8 * (brief.objects.capacity() + lasting.objects.capacity());
      worst = std::max(worst, status_mb("VmRSS") * mib / static_cast<double>(live));
    }
    const Blocking blocking;
    std::this_thread::sleep_until(start + tick * 5ms);
  }
  const Statistics totals = statistics();
  std::printf(
      "%ld s of churn: RSS was at most %.2f times the live size; %lu background and %lu blocking full collections\n",
      length.count(), worst, totals.background_collections,
      totals.collections[2] - totals.background_collections - blocking_before);
}

}  // namespace
}  // namespace harrow::bench::background

int main(int argc, char** argv) try {
  using namespace harrow::bench::background;
  CLI::App app{"Measures background collection."};
  app.require_subcommand(1);
  std::size_t cycles = 7;
  int seconds = 600;
  app.add_subcommand("scale", "Pauses with 100 and 1,000 MiB old, at one request rate")
      ->callback([&] { scale(cycles); })
      ->add_option("--cycles", cycles, "Background collections to measure")
      ->check(CLI::Range(1, 30));
  app.add_subcommand("drift", "RSS under churn whose object sizes drift")
      ->callback([&] { drift(std::chrono::seconds(seconds)); })
      ->add_option("--seconds", seconds, "How long to run")
      ->check(CLI::Range(1, 86400));
  CLI11_PARSE(app, argc, argv);
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
