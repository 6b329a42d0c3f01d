// Allocations that do not fit, and sizes that never could.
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

}  // namespace harrow::tests::api::out_of_memory
