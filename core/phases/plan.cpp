#include "core/phases/plan.hpp"

#include <algorithm>
#include <cmath>

#include "core/phases/large.hpp"

namespace harrow::core {
namespace {

bool is_small(Fate fate) noexcept { return fate == Fate::marked || fate == Fate::indexed; }

// Gives the bytes up to the end of the last survivor.
std::size_t measure(const Tables& tables, RegionIndex index) noexcept {
  const Span span = tables.span(index);
  const std::uint64_t* marks = tables.marks.word(span.begin);
  std::uint16_t* offsets = &tables.offset(span.begin);
  std::size_t words = 0;
  for (std::size_t block = 0; block < region_blocks; ++block) {
    offsets[block] = words;
    words += std::popcount(marks[block]);
  }
  tables.regions[index].live_bytes = words * word_bytes;
  return words == 0 ? 0 : tables.marks.previous(span.end - word_bytes, span.begin) + word_bytes - span.begin;
}

bool is_worth_compacting(const Tables& tables, RegionIndex index, double dense_share) noexcept {
  const Region& region = tables.regions[index];
  if (region.live_bytes == 0 || region.live_bytes >= dense_share * region_bytes) return false;
  // What compaction itself leaves at the end of a region is no reason to do it again.
  const Span span = tables.span(index);
  return region.live_bytes < region_bytes / 8 * 7 ||
         tables.marks.previous(span.end - word_bytes, span.begin) >= span.begin + region.live_bytes;
}

void decide(const Tables& tables, RegionIndex index, const FullPlan& wanted, Tally& tally) noexcept {
  if (!is_small(tables.fates[index])) return;
  const Region& region = tables.regions[index];
  const bool immovable = region.space == Space::immovable;
  const bool held = immovable || region.pinned || region.reservation != 0;
  if (!held && is_worth_compacting(tables, index, wanted.dense_share)) tables.fates[index] = Fate::compacted;

  const bool sparse =
      region.live_bytes != 0 && region.live_bytes < (wanted.tight ? region_bytes / 8 * 7 : region_bytes / 4);
  const bool young = region.reservation != 0 || (wanted.demote && sparse && (immovable || (held && wanted.tight)));
  tables.set_generation(index, young ? 0 : 2);
  tally.young_regions += young;
}

// Gives how many regions it linked.
std::size_t link_chains(Core& core, int node, bool tight) noexcept {
  const Tables& tables = core.arena;
  const Span used = core.pool.used_span(node);
  const auto each_moving = [&](auto visit) {
    for (RegionIndex index = tables.index(used.begin); index < tables.index(used.end); ++index) {
      if (tables.fates[index] == Fate::compacted) visit(index, tables.regions[index]);
    }
  };
  std::size_t live = 0;
  std::size_t regions = 0;
  each_moving([&](RegionIndex, const Region& region) {
    live += region.live_bytes;
    ++regions;
  });

  // Many chains even the work out, and long ones waste less.
  const std::size_t workers = std::max(core.gang.workers() / core.pool.nodes(), 1);
  const std::size_t chains = core.gang.alone() ? 1 : workers * (tight ? 2 : 32);
  const std::size_t chain_live = std::max(live / chains + 1, 16 * region_bytes);
  std::size_t passed = 0;
  std::size_t chain_end = 0;
  Region* last = nullptr;
  each_moving([&](RegionIndex index, Region& region) {
    if (passed >= chain_end) {
      core.seats[core.seat_for(node, passed, live)].condemned.push(index);
      chain_end = passed + chain_live;
    } else {
      last->next = index;
    }
    region.next = no_region;
    last = &region;
    passed += region.live_bytes;
  });
  return regions;
}

// The live bytes of the longest run of whole cells, from the region's start, that fits in `room`.
std::size_t fitting_prefix(const Tables& tables, RegionIndex index, std::size_t room) noexcept {
  const Span span = tables.span(index);
  const std::uint16_t* offsets = &tables.offset(span.begin);
  // Only a region that is wholly live could overflow an offset, and that is not compacted.
  const std::size_t blocks = std::upper_bound(offsets, offsets + region_blocks, room / word_bytes) - offsets;
  Address cell = span.begin + blocks * block_bytes;
  do cell = tables.starts.previous(cell - word_bytes, span.begin);
  while (live_before(tables, cell) > room);
  return live_before(tables, cell);
}

// Afterwards `live_bytes` is what each region will hold.
void plan_chain(const Tables& tables, RegionIndex first) noexcept {
  RegionIndex target = first;
  std::size_t filled = 0;
  for (RegionIndex source = first; source != no_region; source = tables.regions[source].next) {
    const Address begin = tables.span(source).begin;
    std::uint64_t* starts = tables.starts.word(begin);
    const std::uint64_t* marks = tables.marks.word(begin);
    for (std::size_t block = 0; block < region_blocks; ++block) starts[block] &= marks[block];

    const std::size_t live = std::exchange(tables.regions[source].live_bytes, 0);
    Destination& to = tables.destinations[source];
    to = {.low = tables.span(target).begin + filled, .high = 0, .split = live};
    if (filled + live > region_bytes) {
      to.split = fitting_prefix(tables, source, region_bytes - filled);
      tables.regions[target].live_bytes = filled + to.split;
      target = tables.regions[target].next;
      to.high = tables.span(target).begin - to.split;
      filled = live - to.split;
    } else {
      filled += live;
    }
  }
  tables.regions[target].live_bytes = filled;
}

}  // namespace

Occupancy survey(Core& core) noexcept {
  core.each_heap("plan", [&](join::Worker&, int heap) { free_dead_large_objects(core, core.heaps[heap]); });
  core.each_region("plan", [&](join::Worker& worker, RegionIndex index) {
    if (!is_small(core.arena.fates[index])) return;
    Tally& tally = core.seats[worker.seat].tally;
    tally.extents += measure(core.arena, index);
    tally.stayed[core.arena.regions[index].age] += core.arena.regions[index].live_bytes;
  });
  const Tally total = core.total();
  return {.small_live = total.marked,
          .small_size = total.extents,
          .large_live = total.marked_large,
          .large_size = core.pool.large_regions() * region_bytes};
}

Planned plan(Core& core, const FullPlan& wanted) noexcept {
  core.each_region("plan", [&](join::Worker& worker, RegionIndex index) {
    decide(core.arena, index, wanted, core.seats[worker.seat].tally);
  });
  Planned planned;
  for (int node = 0; node < core.pool.nodes(); ++node) planned.moving_regions += link_chains(core, node, wanted.tight);
  core.each_item("plan", &Seat::condemned, 1, [&](join::Worker&, RegionIndex first) { plan_chain(core.arena, first); });
  planned.needs_relocation = planned.moving_regions != 0 || core.total().young_regions != 0;
  return planned;
}

}  // namespace harrow::core
