// Allocations that do not fit, and sizes that never could.
#include <array>
#include <iterator>
#include <vector>

#include "tests/api/helpers.hpp"

namespace harrow::tests::api::out_of_memory {

using Catch::Matchers::ContainsSubstring;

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

// With no limit, the reservation bounds a size. Some of these wrap round to a small size when they are multiplied by
// that of an element, rounded up or doubled.
constexpr std::array impossible_lengths{SIZE_MAX,         SIZE_MAX - 1,     SIZE_MAX - 15,     SIZE_MAX / 2,
                                        SIZE_MAX / 2 + 2, SIZE_MAX / 8 + 2, SIZE_MAX / 16 + 2, std::size_t{9} << 40};

TEST_CASE("A size that no heap could hold is refused with no collection", "[api]") {
  const bool limited = GENERATE(false, true);
  std::vector<std::size_t> lengths(impossible_lengths.begin(), impossible_lengths.end());
  if (limited) lengths.push_back(65 * mib);
  const Runtime runtime(limited ? Settings{.heap_hard_limit = 64 * mib} : Settings{});
  const Mutator mutator;
  Vector<long> vector{1, 2};
  String string = "kept";
  HashMap<long, long> map{{1, 2}};
  for (const std::size_t length : lengths) {
    CAPTURE(limited, length);
    CHECK_THROWS_AS(make_array<char>(length), OutOfMemory);
    CHECK_THROWS_AS(make_array<Ref<Node>>(length), OutOfMemory);
    CHECK_THROWS_AS(make_pinned_array<char>(length), OutOfMemory);
    CHECK_THROWS_AS(make_pinned_array<long double>(length), OutOfMemory);
    CHECK_THROWS_AS(vector.reserve(length), OutOfMemory);
    CHECK_THROWS_AS(vector.resize(length), OutOfMemory);
    CHECK_THROWS_AS(string.reserve(length), OutOfMemory);
    CHECK_THROWS_AS(string.resize(length), OutOfMemory);
    CHECK_THROWS_AS(map.reserve(length), OutOfMemory);
    CHECK(start_no_gc_region({.total_bytes = length}) == NoGcStart::too_large);
    CHECK(start_no_gc_region({.total_bytes = length, .large_bytes = length / 2}) == NoGcStart::too_large);
  }
  CHECK(collections() == 0);
  CHECK((vector == Vector<long>{1, 2} && string == "kept" && map.size() == 1 && map.at(1) == 2));
  CHECK(node(1)->key == 1);
}

TEST_CASE("A map whose larger array exceeds the limit is refused before its smaller one is made", "[api]") {
  const Runtime runtime({.heap_hard_limit = 64 * mib});
  const Mutator mutator;
  const std::uint64_t before = thread_allocated_bytes();
  HashMap<char, char> small_entries;
  HashMap<long, long> large_entries;
  CHECK_THROWS_AS(large_entries.reserve(5 * mib), OutOfMemory);
  CHECK_THROWS_AS(small_entries.reserve(10 * mib), OutOfMemory);
  CHECK(collections() == 0);
  CHECK(thread_allocated_bytes() == before);
}

// It claims a length, and must never be read.
struct Claimed {
  [[nodiscard]] std::istreambuf_iterator<char> begin() const { return {}; }
  [[nodiscard]] std::istreambuf_iterator<char> end() const { return {}; }
  [[nodiscard]] std::size_t size() const { return length; }
  std::size_t length;
};

TEST_CASE("A frozen array of a size that no heap could hold is refused", "[api]") {
  for (const std::size_t length : impossible_lengths) {
    CAPTURE(length);
    CHECK_THROWS_AS(make_frozen_array<char>(Claimed{length}), std::bad_alloc);
    CHECK_THROWS_AS(make_frozen_array<long>(Claimed{length}), std::bad_alloc);
  }
}

}  // namespace harrow::tests::api::out_of_memory
