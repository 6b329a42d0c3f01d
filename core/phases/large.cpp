#include "core/phases/large.hpp"

#include <algorithm>
#include <cstring>

namespace harrow::core {

std::size_t free_dead_large_objects(Core& core, Heap& heap) noexcept {
  const Tables& tables = core.arena;
  join::Buffer<std::uint32_t>& objects = heap.large_objects();
  std::size_t kept = 0;
  std::size_t bytes = 0;
  for (const std::uint32_t owner : objects) {
    const Span pages = tables.large_span(owner);
    if (tables.page(pages.begin).marked) {
      objects[kept++] = owner;
      bytes += pages.bytes();
    } else {
      erase_large(tables, pages);
      core.pool.give_pages(pages);
    }
  }
  objects.resize(kept);
  return bytes;
}

void slide_large_objects(Core& core) noexcept {
  const Tables& tables = core.arena;
  join::Buffer<std::uint32_t*> movable;
  for (int heap = 0; heap < core.gang.seats(); ++heap) {
    for (std::uint32_t& owner : core.heaps[heap].large_objects()) {
      if (!tables.pages[owner - 1].held && !movable.try_push(&owner)) return;
    }
  }
  std::sort(movable.begin(), movable.end(), [](const auto* left, const auto* right) { return *left < *right; });

  for (std::uint32_t* owner : movable) {
    const Span from = tables.large_span(*owner);
    if (!core.moved_large.try_reserve(core.moved_large.size() + 1)) return;
    const Span to = core.pool.slide_pages(from);
    if (to.begin == from.begin) continue;
    std::memmove(at<void>(to.begin), at<void>(from.begin), from.bytes());
    LargePage& first = tables.page(from.begin);
    erase_large(tables, from);
    first.moved_to = *owner = record_large(tables, to, first.offset, 0);
    core.moved_large.push(&first);
  }
}

void reset_large_objects(Core& core) noexcept {
  for (LargePage* first : core.moved_large) first->moved_to = 0;
  core.moved_large.clear();
  core.each_heap("sweep", [&](join::Worker&, int heap) {
    for (const std::uint32_t owner : core.heaps[heap].large_objects()) {
      core.arena.pages[owner - 1].marked = false;
      core.arena.pages[owner - 1].held &= ~LargePage::for_now;
    }
  });
}

}  // namespace harrow::core
