#include "core/heap/promotion.hpp"

#include <algorithm>
#include <mutex>
#include <utility>

namespace harrow::core {

Promotion::Promotion(const Tables& tables, Pool& pool, Forced forced)
    : tables_(tables), pool_(pool), forced_(forced), nodes_(pool.nodes()) {}

bool Promotion::next_hole(Plabs& plabs, std::size_t bytes, int node) noexcept {
  Span& hole = plabs.by_age[tenured_age];
  while (true) {
    if (plabs.refilling == no_region) {
      const std::lock_guard guard(nodes_[node].lock);
      plabs.refilling = nodes_[node].swept.pop(tables_);
      if (plabs.refilling == no_region) return false;
    }
    if (!may_skip_holes(tables_, plabs.refilling, bytes)) return false;
    hole = take_hole(tables_, plabs.refilling);
    if (hole.bytes() >= bytes) return true;
    if (hole.empty()) plabs.refilling = no_region;
  }
}

Span Promotion::cut(Plabs& plabs, int age, std::size_t least, std::size_t most, Heap& heap) noexcept {
  Node& node = nodes_[heap.node()];
  const std::lock_guard guard(node.lock);
  if (forced_(Force::no_copy_room) && ++node.requests % 3 == 0) plabs.exhausted = true;
  Span& open = node.open[age];
  if (open.bytes() < least && !plabs.exhausted) {
    const RegionIndex region = pool_.take_region(heap.node(), Space::movable, age, heap.index());
    plabs.exhausted = region == no_region;
    if (plabs.exhausted) return {};
    open = tables_.span(region);
    ++node.taken[generation_of_age(age)];
    if (age != tenured_age) heap.adopt(region);
  }
  if (plabs.exhausted) return {};
  const Span part{open.begin, open.begin + std::min(round_up(most, block_bytes), open.bytes())};
  open.begin = part.end;
  return part;
}

Promotion::Room Promotion::find_room(Plabs& plabs, Span& single, int age, std::size_t bytes, Heap& heap) noexcept {
  Span* buffer = &plabs.by_age[age];
  if (age == tenured_age) {
    const bool skips = bytes <= hole_skipping_bytes;
    if ((skips || plabs.spare.bytes() < bytes) && next_hole(plabs, bytes, heap.node()))
      return {.buffer = buffer, .new_bytes = buffer->bytes(), .hole = true};
    if (plabs.spare.bytes() >= bytes) {
      if (!skips) return {.buffer = &plabs.spare};
      *buffer = std::exchange(plabs.spare, {});
      return {.buffer = buffer};
    }
    if (!skips && plabs.refilling != no_region) buffer = &plabs.spare;
  }
  if (plabs.exhausted) return {};

  // Giving up a buffer for a big cell would waste too much of it.
  const bool outside = bytes > plab_bytes / 8;
  const Span fresh = cut(plabs, age, bytes, outside ? bytes : plab_bytes, heap);
  if (fresh.empty()) return {};
  if (outside) buffer = &single;
  *buffer = fresh;
  return {.buffer = buffer, .new_bytes = fresh.bytes(), .outside = outside};
}

void Promotion::add_swept(RegionIndex region) noexcept {
  Node& node = nodes_[pool_.node_of(region)];
  const std::lock_guard guard(node.lock);
  node.swept.push(tables_, region);
}

void Promotion::close(int oldest) noexcept {
  for (Node& node : nodes_) {
    std::fill_n(node.open.begin(), oldest + 1, Span{});
    if (oldest == tenured_age) node.swept = {};
  }
}

std::array<std::size_t, 3> Promotion::take_region_counts() noexcept {
  std::array<std::size_t, 3> counts{};
  for (Node& node : nodes_) {
    for (std::size_t generation = 0; generation < 3; ++generation) {
      counts[generation] += std::exchange(node.taken[generation], 0);
    }
  }
  return counts;
}

}  // namespace harrow::core
