#include "core/phases/cards.hpp"

#include <cstring>

namespace harrow::core {
namespace {

// Enough that the coarsest summaries come in whole groups of 64.
constexpr RegionIndex regions_each = 64 * unit_regions;

void take_summary(const Tables& tables, std::size_t summary, Seat& seat) noexcept {
  const BarrierGeometry& geometry = tables.geometry;
  tables.summaries[summary] = 0;
  const std::size_t first = summary << (geometry.summary_shift - geometry.card_shift);
  const std::size_t last = (summary + 1) << (geometry.summary_shift - geometry.card_shift);
  for (std::size_t card = first; card < last; card += 64) {
    const std::uint64_t dirty = affinity::nonzero_bytes(tables.cards + card);
    if (!dirty) continue;
    std::memset(tables.cards + card, 0, 64);
    const Address begin = tables.base + (card << geometry.card_shift);
    if (tables.fate(begin) != Fate::kept || tables.region(begin).space == Space::free) continue;
    seat.cards.push({begin, dirty});
    seat.tally.dirty_cards += std::popcount(dirty);
  }
}

}  // namespace

void deal_cards(Core& core) noexcept {
  static_assert(node_granule_bytes % (regions_each * region_bytes) == 0);
  core.deal_regions(regions_each);
  core.deal(core.shares, &Seat::dealt, 1);
}

void take_cards(Core& core, join::Worker& worker) noexcept {
  const Tables& tables = core.arena;
  const auto summary_of = [&](RegionIndex region) { return region * region_bytes >> tables.geometry.summary_shift; };
  core.claim(core.shares, worker, &Seat::dealt, 1, [&](RegionIndex first) {
    for (std::size_t group = summary_of(first); group < summary_of(first + regions_each); group += 64) {
      for (std::uint64_t dirty = affinity::nonzero_bytes(tables.summaries + group); dirty; dirty &= dirty - 1) {
        take_summary(tables, group + std::countr_zero(dirty), core.seats[worker.seat]);
      }
    }
  });
}

}  // namespace harrow::core
