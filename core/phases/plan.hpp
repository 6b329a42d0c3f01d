// Planning a full collection, from the marks alone: no object is visited.
//
// Regions that are worth compacting are linked into chains, in address order. One worker compacts a chain, sliding its
// survivors into the chain's own first regions. So compaction needs no reserve, and no worker waits for another.
#pragma once

#include "core/core.hpp"

namespace harrow::core {

struct FullPlan {
  double dense_share = 0;  // Regions with a smaller live share are compacted, unless they are pinned.
  bool tight = false;      // Few chains, since each leaves one region partly filled.
  bool demote = false;     // Sparse regions that cannot move go to gen0, so that their gaps are allocated from.
};

// What marking found, once dead large objects are freed.
struct Occupancy {
  std::size_t small_live = 0;
  std::size_t small_size = 0;  // Up to the last survivor of each region.
  std::size_t large_live = 0;
  std::size_t large_size = 0;
};

// Measures each region and frees the dead large objects.
Occupancy survey(Core& core) noexcept;

struct Planned {
  std::size_t moving_regions = 0;
  bool needs_relocation = false;  // Something moves, or stays young and needs cards.
};

// Leaves the first region of each chain in Seat::condemned.
Planned plan(Core& core, const FullPlan& wanted) noexcept;

// The live bytes of a cell's region that lie before it.
inline std::size_t live_before(const Tables& tables, Address cell) noexcept {
  return (tables.offset(cell) + std::popcount(*tables.marks.word(cell) & (Bitmap::bit(cell) - 1))) * word_bytes;
}

// For a cell of a compacted region.
inline Address destination(const Tables& tables, Address cell) noexcept {
  const Destination& to = tables.destinations[tables.index(cell)];
  const std::size_t before = live_before(tables, cell);
  return (before < to.split ? to.low : to.high) + before;
}

}  // namespace harrow::core
