#include "perf/embedding/figures.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <barrier>
#include <cstdio>
#include <harrow/harrow.hpp>
#include <system_error>
#include <thread>
#include <vector>

#include "perf/bench/figures.hpp"
#include "perf/bench/process.hpp"

namespace harrow::embedding {
namespace {

using namespace std::chrono_literals;
using bench::median;

constexpr std::size_t kib = 1024;
constexpr std::size_t mib = 1024 * kib;

struct Node {
  Ref<Node> next;
  std::int64_t key = 0;
  void trace(auto& visit) { visit(next); }
};
constexpr std::size_t node_bytes = 8 + sizeof(Node);

double micros(std::chrono::nanoseconds time) { return std::chrono::duration<double, std::micro>(time).count(); }

// Changes with every pause. The end of a background collection's sweep is none.
std::uint64_t last_pause() {
  const auto index = [](CollectionKind kind) { return last_collection(kind).value_or(CollectionRecord{}).index; };
  return std::max(index(CollectionKind::young), index(CollectionKind::full_blocking));
}

void make_garbage(std::size_t bytes) {
  const Mutator mutator;
  for (std::size_t count = bytes / node_bytes; count > 0; --count) keep_alive(make<Node>());
}

// Of collections that find 1 MiB of garbage, `survivors` live objects, and one young handle of each kind.
void time_young_pauses(int survivors, std::vector<double>& pauses) {
  for (int count = 0; count < 40; ++count) {
    make_garbage(mib);
    Root<Node> list;
    Weak<Node> weak;
    Dependent<Node, Node> dependent;
    {
      const Mutator mutator;
      Node* head = make<Node>();
      while (head->key < survivors) head = make<Node>(head, head->key + 1);
      weak = list = head;
      dependent.reset(head, make<Node>());
    }
    collect(0);
    pauses.push_back(micros(last_collection().value().pause));
  }
}

// The runs with and without the handles take turns on one heap, in which the targets live throughout.
template <class Handle, class MakeHandle>
bool compare_pauses(const char* kind, MakeHandle make_handle) {
  constexpr std::size_t count = 1'000'000;
  const Runtime runtime({.gen0_size = 16 * mib, .datas = false});
  Root<Array<Ref<Node>>> targets;
  {
    const Mutator mutator;
    targets = make_array<Ref<Node>>(count);
    for (Ref<Node>& target : *targets) target = make<Node>();
  }
  constexpr std::array survivors{100, 10'000};
  std::array<std::array<std::vector<double>, 2>, survivors.size()> pauses;
  for (int turn = 0; turn < 20; ++turn) {
    std::vector<Handle> handles;
    if (turn % 2) {
      const Mutator mutator;
      for (Node* target : *targets) handles.push_back(make_handle(target));
    }
    collect();
    for (std::size_t row = 0; row < survivors.size(); ++row) time_young_pauses(survivors[row], pauses[row][turn % 2]);
  }
  bool met = true;
  for (std::size_t row = 0; row < survivors.size(); ++row) {
    const double without = median(pauses[row][0]);
    const double with = median(pauses[row][1]);
    std::printf("  %-9s %5d survivors: %6.1f us without, %6.1f us with, ratio %.3f (bar 1.10)\n", kind, survivors[row],
                without, with, with / without);
    met &= with < 1.1 * without;
  }
  return met;
}

// Each handle's value is the key of the one before it, so a pass in the table's order resolves just one.
double time_chain(std::size_t length) {
  Root<Node> last_key;
  std::vector<Dependent<Node, Node>> chain;
  {
    const Mutator mutator;
    Node* value = make<Node>();
    while (chain.size() < length) {
      Node* key = make<Node>();
      chain.emplace_back(key, value);
      value = key;
    }
    last_key = value;
  }
  std::vector<double> pauses;
  for (int count = 0; count < 7; ++count) {
    collect();
    pauses.push_back(micros(last_collection().value().pause));
  }
  if (!chain.front()) throw std::logic_error("the chain has lost its end");
  return median(pauses);
}

std::size_t resident_bytes(std::uintptr_t begin, std::size_t bytes) {
  const auto page = static_cast<std::size_t>(getpagesize());
  std::vector<unsigned char> pages(bytes / page);
  if (mincore(reinterpret_cast<void*>(begin), bytes, pages.data()) != 0) {
    throw std::system_error(errno, std::generic_category(), "mincore");
  }
  return std::ranges::count_if(pages, [](unsigned char state) { return state & 1; }) * page;
}

// Gives the resident share of the pins' regions, once `settle` has had its chance to lower it.
template <class Settle>
double pinned_share(Settle settle) {
  constexpr std::size_t region_bytes = std::size_t{1} << harrow_detail_region_shift;
  const Runtime runtime({.gen0_size = 512 * mib});
  std::vector<Pinned<Array<char>>> pins;
  std::vector<std::uintptr_t> regions;
  while (pins.size() < 500) {
    const Mutator mutator;
    Array<char>* buffer = make_array<char>(1000);
    // In the middle of its region, where it leaves a gap on both sides.
    const std::uintptr_t place = reinterpret_cast<std::uintptr_t>(buffer);
    const std::uintptr_t region = place - place % region_bytes;
    if (place - region < region_bytes / 2 || std::ranges::count(regions, region)) continue;
    regions.push_back(region);
    pins.emplace_back(buffer);
  }
  const auto share = [&] {
    std::size_t resident = 0;
    for (const std::uintptr_t region : regions) resident += resident_bytes(region, region_bytes);
    return static_cast<double>(resident) / static_cast<double>(regions.size() * region_bytes);
  };
  settle(share);
  return share();
}

class Wrapper {
 public:
  Wrapper() {
    add_memory_pressure(mib);
    ++alive;
  }
  Wrapper(const Wrapper&) = delete;
  Wrapper& operator=(const Wrapper&) = delete;
  ~Wrapper() {
    munmap(memory_, mib);
    remove_memory_pressure(mib);
    --alive;
  }
  void trace(auto&) {}

  static inline std::atomic<int> alive{0};

 private:
  void* memory_ = mmap(nullptr, mib, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  [[maybe_unused]] std::array<char, 24> rest_{};
};
static_assert(sizeof(Wrapper) == 32);

// Each wrapper lives until `window` more have been made.
bool wrap(std::size_t window) {
  constexpr std::size_t count = 100'000;
  const Runtime runtime;
  std::vector<Root<Wrapper>> recent(window);
  int most = 0;
  const std::int64_t start = bench::nanos();
  for (std::size_t made = 0; made < count; ++made) {
    const Mutator mutator;
    recent[made % window] = make<Wrapper>();
    most = std::max(most, Wrapper::alive.load());
  }
  const Statistics totals = statistics();
  std::printf("  %4zu live of %zu: at most %4d MiB held; %4lu young and %3lu full collections, %.0f of %.0f ms\n",
              window, count, most, totals.collections[0] + totals.collections[1], totals.collections[2],
              micros(totals.total_pause) / 1e3, static_cast<double>(bench::nanos() - start) / 1e6);
  return std::cmp_less(most, 3 * window + 256) && totals.collections[2] < count / 100;
}

}  // namespace

bool old_handles() {
  const bool strong = compare_pauses<Root<Node>>("strong", [](Node* target) { return target; });
  const bool weak = compare_pauses<Weak<Node>>("weak", [](Node* target) { return target; });
  using Link = Dependent<Node, Node>;
  return compare_pauses<Link>("dependent", [](Node* key) { return Link(key, make<Node>()); }) && strong && weak;
}

bool dependent_chain() {
  const Runtime runtime;
  std::vector<double> per_link;
  for (const std::size_t length : {12'500, 25'000, 50'000, 100'000, 200'000}) {
    const double pause = time_chain(length);
    per_link.push_back(1e3 * pause / static_cast<double>(length));
    std::printf("  %6zu links: pause %6.2f ms, %.0f ns a link\n", length, pause / 1e3, per_link.back());
  }
  const double growth = per_link.back() / per_link.front();
  std::printf("  a link costs %.2f times as much in the longest as in the shortest (bar 4; quadratic is 16)\n", growth);
  return growth < 4;
}

bool weak_turnover() {
  constexpr std::size_t step = 10'000'000;
  const Runtime runtime;
  std::vector<Weak<Node>> recent(100'000);
  std::vector<double> resident;
  const std::int64_t start = bench::nanos();
  std::printf("  resident MB after each 10 million:");
  while (resident.size() < 10) {
    const Mutator mutator;
    // A new handle each time, since assigning a pointer would reuse the old one.
    for (std::size_t made = 0; made < step; ++made) recent[made % recent.size()] = Weak<Node>(make<Node>());
    std::printf(" %.0f", resident.emplace_back(bench::status_mb("VmRSS")));
  }
  const double growth = *std::max_element(resident.begin() + 5, resident.end()) /
                        *std::max_element(resident.begin(), resident.begin() + 5);
  std::printf("\n  %.0f ns a handle; the second half's peak is %.2f of the first's (bar 1.10)\n",
              static_cast<double>(bench::nanos() - start) / (10.0 * step), growth);
  return growth < 1.1;
}

bool sparse_pins() {
  const double aggressive = pinned_share([](auto) { collect(2, CollectionMode::aggressive); });
  std::printf("  %.1f%% of their span after an aggressive collection (bar 10%%)\n", 100 * aggressive);
  std::chrono::duration<double> waited{};
  const double quiet = pinned_share([&](auto share) {
    collect(0);
    for (; share() > 0.02 && waited < 20s; waited += 100ms) std::this_thread::sleep_for(100ms);
  });
  std::printf("  %.1f%% after a young collection and %.1f s of quiet (bar 10%%)\n", 100 * quiet, waited.count());
  return std::max(aggressive, quiet) < 0.1;
}

bool native_wrappers() {
  const bool met = std::ranges::count_if(std::array{1, 100, 1000}, wrap) == 3;
  std::printf("  (bars: three times what is live plus 256 MiB; a full collection for every 100 wrappers)\n");
  return met;
}

bool no_gc_regions() {
  constexpr int regions = 10'000;
  constexpr int threads = 4;
  constexpr std::size_t small = 4000 * node_bytes;
  constexpr std::size_t large = 96 * kib;
  // Each region outspends gen0, so without it there would be a collection in every one.
  const Runtime runtime({.gen0_size = 256 * kib});
  int phase = 0;
  int started = 0;
  int ended = 0;
  std::uint64_t before = 0;
  std::uint64_t inside = 0;
  std::barrier barrier(threads, [&]() noexcept {
    if (phase > 0) {
      inside += last_pause() != before;
      ended += end_no_gc_region() == NoGcEnd::ended;
    }
    const NoGcBudget budget{.total_bytes = threads * (small + large), .large_bytes = threads * large};
    if (phase++ < regions) started += start_no_gc_region(budget) == NoGcStart::started;
    before = last_pause();
  });
  std::vector<std::jthread> team(threads);
  for (std::jthread& thread : team) {
    thread = std::jthread([&] {
      for (int region = 0; region < regions; ++region) {
        barrier.arrive_and_wait();
        make_garbage(small);
        const Mutator mutator;
        keep_alive(make_array<char>(large - 16));
      }
      barrier.arrive_and_wait();
    });
  }
  team.clear();
  std::printf(
      "  %d threads spend each whole budget: %d started, %d ended; %lu collections inside (bar 0), %lu between\n",
      threads, started, ended, inside, last_pause() - inside);
  return started == regions && ended == regions && inside == 0;
}

}  // namespace harrow::embedding
