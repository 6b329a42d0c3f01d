// Relocating and compacting.
//
// New addresses come from the marks and the offsets, which stay as they are until the sweep. So references can be
// updated in any order, whether or not their targets have moved yet, and a moving object is updated as it is moved.
#pragma once

#include "core/phases/copy.hpp"
#include "core/phases/large.hpp"
#include "core/phases/plan.hpp"
#include "core/refs/weak.hpp"

namespace harrow::core {

template <ObjectModel Model>
class Compactor {
 public:
  static void relocate(Core& core) noexcept {
    const Compactor shared(core);
    const auto forward = [&](Address reference) { return shared.forward(reference); };
    core.each_item("relocate", &Seat::roots, 256, [&](join::Worker&, const RootSlot& root) {
      if (root.slot) Model::store(root.slot, forward(root.reference) + root.offset);
    });
    core.host.update_weak_tables(forward);
    core.each_region("relocate", [&](join::Worker&, RegionIndex index) { Compactor(shared).relocate_region(index); });
    update_handles(core, forward);
  }

  static void compact(Core& core) noexcept {
    const Compactor shared(core);
    core.each_item("compact", &Seat::condemned, 1, [&](join::Worker&, RegionIndex first) {
      Compactor compactor(shared);
      for (RegionIndex index = first; index != no_region; index = core.arena.regions[index].next)
        compactor.slide(index);
    });
  }

  // What the model reports to. Weak slots have been cleared by now if their targets are dead.

  [[gnu::always_inline]] void strong(Slot slot) noexcept {
    const Address reference = Model::load(slot);
    if (!tables_.contains(reference)) return;
    const Address moved = forward(reference);
    if (moved != reference) Model::store(slot, moved);
    if (some_stay_young_) tables_.remember(slot, moved);
  }
  void weak(Slot slot) noexcept { strong(slot); }
  // The edge may give the old address or the new, but whatever moves ends in gen2 and needs no card.
  void hidden(Address cell, Address reference) noexcept {
    if (some_stay_young_ && tables_.contains(reference)) tables_.remember(cell + Model::header_offset, reference);
  }

 private:
  using O = Objects<Model>;

  explicit Compactor(Core& core) noexcept
      : tables_(core.arena),
        some_stay_young_(core.total().young_regions != 0),
        large_moved_(!core.moved_large.empty()) {}

  [[nodiscard, gnu::always_inline]] Address forward(Address reference) const noexcept {
    const Fate fate = tables_.fate(reference);
    if (fate == Fate::compacted) return O::reference(destination(tables_, O::cell(reference)));
    if (large_moved_ && fate == Fate::large) return O::reference(large_destination(tables_, O::cell(reference)));
    return reference;
  }

  void relocate_region(RegionIndex index) noexcept {
    const Span span = tables_.span(index);
    const Region& region = tables_.regions[index];
    if (region.space == Space::large) {
      O::each_overlapping(tables_, span, [&](Address cell) { Model::visit(cell, O::header(cell), span, *this); });
    } else if (region.space != Space::free && tables_.fates[index] != Fate::compacted && region.live_bytes != 0) {
      for (Address block = span.begin; block < span.end; block += block_bytes) {
        Bitmap::each_in_word(*tables_.starts.word(block) & *tables_.marks.word(block), block,
                             [&](Address cell) { Model::visit(cell, O::header(cell), *this); });
      }
    }
  }

  // A cell only moves down its chain, so its new start bit lies in a word that has been read and cleared.
  void slide(RegionIndex index) noexcept {
    const Span span = tables_.span(index);
    const Destination to = tables_.destinations[index];
    std::size_t before = 0;
    for (Address block = span.begin; block < span.end; block += block_bytes) {
      Bitmap::each_in_word(std::exchange(*tables_.starts.word(block), 0), block, [&](Address cell) {
        __builtin_prefetch(at<void>(cell + 1024));
        const Header header = O::header(cell);
        const std::size_t bytes = Model::cell_bytes(cell, header);
        const Address moved = (before < to.split ? to.low : to.high) + before;
        before += bytes;
        if (moved != cell) move_words(moved, cell, bytes);
        *tables_.starts.word(moved) |= Bitmap::bit(moved);
        Model::visit(moved, header, *this);
      });
    }
  }

  const Tables tables_;
  const bool some_stay_young_;
  const bool large_moved_;
};

}  // namespace harrow::core
