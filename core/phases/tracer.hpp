// One worker's share of a trace: copying in a young collection, marking in a full one.
//
// A task is a slot whose target has yet to be kept, or a slice of a large object. Tasks go depth first, through a short
// queue in which their targets are prefetched. A task that does not fit on the stack flags its region, and flagged
// regions are scanned again. Doing a slot twice is harmless, even at once: both write the same value.
#pragma once

#include <array>

#include "core/phases/copy.hpp"

namespace harrow::core {

template <ObjectModel Model, bool Young>
class Tracer final : public Keeper {
 public:
  Tracer(Core& core, join::Worker& worker) noexcept
      : tables_(core.arena),
        core_(core),
        worker_(worker),
        seat_(core.seats[worker.seat]),
        stack_(core.stealing.stack(worker.seat)),
        copier_(core, worker.seat),
        alone_(core.gang.alone()),
        has_ephemerons_(!core.ephemerons.empty()),
        ends_background_(!Young && core.background.is(Background::Stage::marking)) {}

  Address keep(Address reference) noexcept override {
    const Address kept = keep_one(reference);
    drain_if_deep();
    return kept;
  }

  // For a cell that was claimed in an earlier join.
  void scan_pinned(Address cell) noexcept {
    scan(cell, O::header(cell));
    drain_if_deep();
  }

  void scan_cards(std::span<const TakenCards> batch) noexcept {
    // Each run of cards is a cache miss of its own, so several are fetched at once.
    constexpr std::size_t ahead = 8;
    std::array<Span, ahead> fetching{};
    std::size_t count = 0;
    const auto advance = [&](Span next) {
      const Span due = std::exchange(fetching[count++ % ahead], next);
      if (!due.empty()) scan_span(due);
    };
    for (const TakenCards& taken : batch) {
      bits::each_run<true>(&taken.dirty, 0, 64, [&](std::size_t first, std::size_t last) {
        const Span run{taken.begin + (first << Model::barrier.card_shift),
                       taken.begin + (last << Model::barrier.card_shift)};
        __builtin_prefetch(tables_.starts.word(run.begin));
        for (int line = -1; line < 4; ++line) __builtin_prefetch(at<char>(run.begin) + line * 64L);
        advance(run);
      });
    }
    for (std::size_t rest = 0; rest < ahead; ++rest) advance({});
  }

  // Slots whose targets were kept long ago are pushed again here. If they could fill the stack, the same slots would
  // overflow in every pass, so each starts on an empty one.
  void rescan(RegionIndex region) noexcept {
    struct OneByOne {
      Tracer& tracer;
      void strong(Slot slot) noexcept {
        tracer.strong(slot);
        tracer.drain();
      }
      void weak(Slot slot) noexcept {
        tracer.weak(slot);
        tracer.drain();
      }
      void hidden(Address cell, Address reference) noexcept { tracer.hidden(cell, reference); }
    } visitor{*this};
    const Fate fate = tables_.fates[region];
    const Span whole = tables_.span(region);
    for (Span part{whole.begin, whole.begin}; part.end < whole.end;) {
      part = {part.end, part.end + page_bytes};
      // An evacuated region has start bits for cells that have gone, whose headers cannot be read.
      O::each_overlapping(tables_, part, [&](Address cell) {
        if (fate == Fate::kept || C::is_marked(tables_, cell, fate)) Model::visit(cell, O::header(cell), part, visitor);
      });
      drain();
    }
  }

  // Works until no worker has anything left.
  void finish() noexcept {
    do drain();
    while (core_.stealing.refill(worker_));
  }

  // What the model reports to.

  // Whether a slot is null, or leads to work, is what a processor predicts worst here. So neither takes a branch.
  [[gnu::always_inline]] void strong(Slot slot) noexcept {
    const Address reference = Model::load(slot);
    const std::size_t region = tables_.index_or_outside(reference);
    const Fate fate = tables_.fates[region];
    bool wanted = fate != Fate::kept;
    if constexpr (Young) {
      const bool younger = load_relaxed(tables_.generations[region]) < tables_.generation_byte(slot);
      if (younger > wanted) [[unlikely]]
        seat_.tally.cards_kept += tables_.dirty_card(slot);
    } else {
      if (ends_background_ && tables_.contains(reference)) [[unlikely]]
        remember(slot, reference);
      // The bitmap is far smaller than the heap, so this saves a miss for each edge but the first.
      wanted &= !C::is_marked(tables_, wanted ? O::cell(reference) : slot, fate);
    }
    if (!stack_.push_if(wanted, slot)) [[unlikely]]
      overflow({address_of_slot(slot), address_of_slot(slot) + word_bytes});
  }

  void weak(Slot slot) noexcept {
    const Address reference = Model::load(slot);
    if (!tables_.contains(reference)) return;
    const bool kept = tables_.fate(reference) == Fate::kept;
    if (kept || !Young) remember(slot, reference);
    if (!kept && !seat_.weak_slots.try_push(slot)) strong(slot);
  }

  void hidden(Address cell, Address reference) noexcept {
    const Address kept = keep_one(reference);
    if (tables_.contains(kept)) remember(cell + Model::header_offset, kept);
  }

 private:
  using O = Objects<Model>;
  using C = Claims<Model>;

  static constexpr std::size_t queue_tasks = Young ? 8 : 16;
  static constexpr int slice_shift = 12;  // A large object is halved down to slices of this size.
  static constexpr int size_field = 56;   // Where a slice's task holds its size, above its address.

  [[gnu::always_inline]] void remember(Slot slot, Address reference) noexcept {
    if (Young || ends_background_) seat_.tally.cards_kept += tables_.remember(slot, reference);
  }

  [[gnu::always_inline]] Address reach(Address reference, Fate fate) noexcept {
    Address cell = O::cell(reference);
    Header header = 0;
    if (Young && fate == Fate::evacuated) {
      const auto outcome = copier_.evacuate(tables_, cell, alone_);
      cell = outcome.cell;
      header = outcome.header;
      if (!header) return O::reference(cell);
    } else {
      header = O::header(cell);
      if (!C::mark(tables_, cell, Model::cell_bytes(cell, header), fate, alone_, seat_.tally)) return reference;
    }
    if (has_ephemerons_) [[unlikely]]
      core_.ephemerons.reached(reference, due_);
    if (!Young && fate == Fate::large) [[unlikely]]
      scan(cell, header);
    else Model::visit(cell, header, *this);
    return O::reference(cell);
  }

  [[gnu::noinline]] Address keep_one(Address reference) noexcept {
    const Fate fate = tables_.fate(reference);
    return fate == Fate::kept ? reference : reach(reference, fate);
  }

  [[gnu::noinline]] void scan(Address cell, Header header) noexcept {
    if (tables_.region(cell).space != Space::large) return Model::visit(cell, header, *this);
    if (!Model::has_references(header)) return;
    const Span pages = tables_.large_span(tables_.page(cell).owner);
    push_slice(pages.begin, std::bit_width(pages.bytes() - 1), pages.end);
  }

  void push_slice(Address begin, int shift, Address object_end) noexcept {
    if (begin >= object_end || stack_.push(begin | join::Task(shift) << size_field)) return;
    overflow({begin, std::min(begin + (Address{1} << shift), object_end)});
  }

  [[gnu::noinline]] void scan_slice(join::Task task) noexcept {
    const Address begin = task & ((join::Task{1} << size_field) - 1);
    const std::uint32_t owner = tables_.page(begin).owner;
    for (int shift = static_cast<int>(task >> size_field) - 1; shift >= slice_shift; --shift) {
      push_slice(begin + (Address{1} << shift), shift, tables_.large_span(owner).end);
    }
    const Address cell = tables_.large_cell(owner);
    Model::visit(cell, O::header(cell), {begin, begin + (Address{1} << slice_shift)}, *this);
  }

  [[gnu::noinline]] void scan_span(Span span) noexcept {
    O::each_overlapping(tables_, span, [&](Address cell) { Model::visit(cell, O::header(cell), span, *this); });
    drain_if_deep();
  }

  // Relaxed: the flags are next read after this join.
  [[gnu::noinline]] void overflow(Span slots) noexcept {
    for (RegionIndex region = tables_.index(slots.begin); region <= tables_.index(slots.end - 1); ++region) {
      store_relaxed(tables_.regions[region].overflowed, true);
    }
    core_.overflowed.store(true, std::memory_order_relaxed);
  }

  [[gnu::always_inline]] void follow(Slot slot) noexcept {
    const Address reference = Model::load(slot);
    const Fate fate = tables_.fates[tables_.index(reference)];
    if constexpr (Young) {
      if (fate == Fate::kept) return;  // Another worker has done this slot.
      const Address kept = reach(reference, fate);
      Model::store(slot, kept);
      remember(slot, kept);
    } else {
      reach(reference, fate);
    }
  }

  // Seeds pile up enough tasks to fill the queue, and no more than stay in the cache.
  void drain_if_deep() noexcept {
    if (stack_.size() >= 128 || core_.forced(Force::stack_overflow)) drain();
  }

  [[gnu::noinline]] void drain() noexcept {
    std::array<Slot, queue_tasks> queue;
    std::size_t head = 0;
    std::size_t tail = 0;
    while (true) {
      while (tail - head < queue_tasks && !stack_.empty()) {
        const join::Task task = stack_.pop();
        if (task >> size_field) [[unlikely]] {
          scan_slice(task);
          continue;
        }
        const Address cell = O::cell(Model::load(task));
        __builtin_prefetch(at<void>(cell), Young);
        __builtin_prefetch(at<void>(cell + 32));
        queue[tail++ % queue_tasks] = task;
      }
      if (head != tail) [[likely]] {
        follow(queue[head++ % queue_tasks]);
        if (head % 64 == 0) core_.stealing.share(worker_.seat);
      } else if (due_) {
        keep_one(std::exchange(due_, due_->next_due)->value);
      } else {
        return;
      }
    }
  }

  const Tables tables_;
  Core& core_;
  join::Worker& worker_;
  Seat& seat_;
  join::TaskStack& stack_;
  Copier<Model> copier_;
  const bool alone_;
  const bool has_ephemerons_;
  const bool ends_background_;  // Then young objects are kept, and cards stay.
  Ephemerons::Entry* due_ = nullptr;
};

}  // namespace harrow::core
