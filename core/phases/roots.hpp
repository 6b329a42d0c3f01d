// Gathering roots. A pin can be reported after another reference to the same object, so nothing may move until all
// roots are known: pins are settled here, and the other roots are only recorded.
#pragma once

#include "core/phases/cards.hpp"
#include "core/phases/claim.hpp"

namespace harrow::core {

template <ObjectModel Model>
class RootGatherer final : public RootVisitor {
 public:
  static void gather(Core& core) noexcept {
    // The host reads the object, so this comes before any header has a bit of ours.
    if (core.handle_shares.deal({HandleKind::counted})) {
      join::Worker leader{.seat = core.gang.leader_seat()};
      core.handle_shares.claim(leader, [&](Handle&, Address target) {
        if (core.host.is_counted_root(target)) RootGatherer(core, leader.seat).record(0, target, 0);
      });
    }
    core.handle_shares.deal({HandleKind::pinned});
    deal_cards(core);
    core.gang.run("roots", [&](join::Worker& worker) {
      RootGatherer gatherer(core, worker.seat);
      core.host.scan_roots(worker.seat, gatherer);
      core.handle_shares.claim(worker, [&](Handle&, Address target) {
        if (core.arena.fate(target) != Fate::kept) gatherer.pin_cell(O::cell(target));
      });
      take_cards(core, worker);
    });
  }

  void slot(Slot slot) noexcept override { record(slot, Model::load(slot), 0); }

  void interior_slot(Address* slot) noexcept override {
    const Address interior = *slot;
    if (const Address cell = find(O::cell(interior))) {
      record(address_of(slot), O::reference(cell), interior - O::reference(cell));
    }
  }

  void keep(Address interior) noexcept override {
    if (const Address cell = find(O::cell(interior))) record(0, O::reference(cell), 0);
  }

  void pin(Address interior) noexcept override {
    if (const Address cell = find(O::cell(interior))) pin_cell(cell);
  }

  void ambiguous(Span words) noexcept override {
    for (Address next = round_up(words.begin, word_bytes); next + word_bytes <= words.end; next += word_bytes) {
      const Address word = peek(next);
      pin_near(word);
      if (const Address untagged = Model::untag(word); untagged != word) pin_near(untagged);
    }
  }

 private:
  using O = Objects<Model>;

  RootGatherer(Core& core, int seat) noexcept : tables_(core.arena), seat_(core.seats[seat]) {}

  // A stack has poisoned words, and words that its thread is writing inside Blocking.
  __attribute__((no_sanitize("address", "thread"))) static Address peek(Address word) noexcept {
    return *at<const volatile Address>(word);
  }

  void record(Slot slot, Address reference, std::size_t offset) noexcept {
    if (tables_.fate(reference) != Fate::kept) seat_.roots.push({slot, reference, offset});
  }

  // Walking a chunk is slow, and neighbouring roots tend to point into one object.
  Address find(Address address) noexcept {
    if (last_found_.contains(address)) return last_found_.begin;
    const Address cell = tables_.fate(address) == Fate::kept ? 0 : O::find(tables_, address);
    if (cell) last_found_ = {cell, cell + O::bytes(cell)};
    return cell;
  }

  // The end of one cell is the start of the next, and compiled code may hold either.
  void pin_near(Address word) noexcept {
    if (word - tables_.base > tables_.bytes) return;
    pin(word);
    if (const Address cell = find(word)) pin_cell(cell);
  }

  void pin_cell(Address cell) noexcept {
    const Fate fate = tables_.fate(cell);
    const std::size_t bytes = O::bytes(cell);
    Header header = load_relaxed(O::header_word(cell));
    if (fate == Fate::evacuated ? !Claims<Model>::stay(tables_, cell, header, seat_.tally)
                                : !Claims<Model>::mark(tables_, cell, bytes, fate, false, seat_.tally)) {
      return;
    }
    if (fate == Fate::large) tables_.page(cell).held |= LargePage::for_now;
    else store_relaxed(tables_.region(cell).pinned, true);  // Relaxed: next read in a later join.
    seat_.pins.push(cell);
    ++seat_.tally.pinned_objects;
    seat_.tally.pinned_bytes += bytes;
  }

  const Tables& tables_;
  Seat& seat_;
  Span last_found_;
};

}  // namespace harrow::core
