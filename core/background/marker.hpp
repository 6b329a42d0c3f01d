// One thread's step of background marking, and the roots that a pause gives it.
//
// A task is an old object that was unmarked when it was seen, or a span in which marked objects are to be scanned.
// Slots are read while the program writes them; a store that is missed has set a watch byte.
#pragma once

#include <array>
#include <cstring>

#include "core/phases/roots.hpp"

namespace harrow::core {

template <ObjectModel Model>
class Marker {
 public:
  explicit Marker(Core& core) noexcept
      : tables_(core.arena), state_(core.background), most_(core.forced(Force::stack_overflow) ? 8 : stack_.size()) {}
  Marker(const Marker&) = delete;
  Marker& operator=(const Marker&) = delete;
  ~Marker() {
    flush_notes();
    spill(size_);
  }

  // Gives whether there was anything to do.
  bool step(FunctionRef<bool()> should_stop) noexcept {
    std::array<Address, 16> queue;
    std::size_t head = 0;
    std::size_t tail = 0;
    bool worked = false;
    for (std::size_t effort = 0; effort < 256 || (effort = 0, !should_stop());) {
      if (size_ == 0 && head == tail) size_ = state_.backlog.take(std::span(stack_).first(most_ / 4));
      const bool idle = size_ == 0 && head == tail;
      if (idle && !review_weak_slots()) break;
      worked = true;
      if (idle) {
        effort += 64;
      } else if (size_ == 0 || tail - head == queue.size()) {
        reach(queue[head++ % queue.size()]);
        ++effort;
      } else if (const join::Task task = stack_[--size_]; task >> size_field) {
        scan_span(task);
        effort += 128;
      } else {
        __builtin_prefetch(at<void>(O::cell(task)));
        __builtin_prefetch(at<void>(O::cell(task) + 32));
        queue[tail++ % queue.size()] = task;
      }
    }
    while (head != tail) push(queue[head++ % queue.size()]);
    return worked;
  }

  // In a pause, right after a young collection: puts all that marking starts from into the backlog.
  static void gather(Core& core) noexcept {
    core.background.spilled.store(false);
    core.background.young_weak_slots.clear();
    core.handle_shares.select(core.handles, 2);
    using enum HandleKind;
    core.handle_shares.deal({strong, pinned, dependent, counted, finalizable, destructible});
    core.shares.deal([&](int heap) { return core.heaps[heap].young_regions().size(); });
    core.gang.run("background roots", [&](join::Worker& worker) {
      Marker marker(core);
      RootFinder<Model, Marker> finder(core.arena, marker);
      core.host.scan_roots(worker.seat, finder);
      core.handle_shares.claim(worker,
                               [&](Handle& handle, Address target) { marker.shade_handle(core.host, handle, target); });
      core.shares.claim(worker, [&](int heap, std::size_t index) {
        core.arena.starts.each(core.arena.span(core.heaps[heap].young_regions()[index]),
                               [&](Address cell) { Model::visit(cell, header_of(cell), marker); });
      });
    });
    constexpr RegionIndex regions_each = node_granule_bytes / region_bytes;
    core.deal_regions(regions_each);
    core.each_item("background roots", &Seat::dealt, 1, [&](join::Worker&, RegionIndex first) {
      Marker(core).take_watched({core.arena.span(first).begin, core.arena.span(first + regions_each).begin});
    });
  }

  // What the model reports to.

  [[gnu::always_inline]] void strong(Slot slot) noexcept { edge(address_of_slot(slot), Model::load(slot)); }
  void hidden(Address cell, Address reference) noexcept { edge(cell + Model::header_offset, reference); }

  void weak(Slot slot) noexcept {
    const Address reference = Model::load(slot);
    if (!tables_.is_old(reference)) return;
    note_if_evacuated(address_of_slot(slot), reference);
    if (!is_marked(reference)) note({slot, met_note});
  }

  // What the finder of roots reports to.

  [[nodiscard]] bool wants(Address address) const noexcept { return tables_.is_old(address); }
  void root(Slot /*slot*/, Address reference, std::size_t /*offset*/) noexcept { shade(reference); }
  void pin(Address cell) noexcept { shade(O::reference(cell)); }

 private:
  using O = Objects<Model>;

  static constexpr int size_field = 56;  // Where a span's task holds the log of its size, above its address.
  static constexpr int met_note = -1;
  static constexpr int doubtful_note = -2;
  // More would make the evacuation's pause long.
  static constexpr std::size_t most_batch_slots = 32 << 10;

  struct Note {
    Slot slot;
    int batch;  // Its index, or the note for a weak slot.
  };

  // Acquire: a running thread may give an object a type that it has only just defined.
  static Header header_of(Address cell) noexcept { return __atomic_load_n(&O::header_word(cell), __ATOMIC_ACQUIRE); }

  // Relaxed: a running thread may have just made the region large, and then the object is marked, and left alone.
  [[nodiscard, gnu::always_inline]] Fate fate(Address reference) const noexcept {
    return load_relaxed(tables_.region(reference).space) == Space::large ? Fate::large : Fate::marked;
  }
  [[nodiscard, gnu::always_inline]] bool is_marked(Address reference) const noexcept {
    return Claims<Model>::is_marked(tables_, O::cell(reference), fate(reference));
  }

  [[gnu::always_inline]] void shade(Address reference) noexcept {
    if (tables_.is_old(reference) && !is_marked(reference)) push(reference);
  }

  [[gnu::always_inline]] void edge(Address slot, Address reference) noexcept {
    if (!tables_.is_old(reference)) return;
    note_if_evacuated(slot, reference);
    if (!is_marked(reference)) push(reference);
  }

  [[gnu::always_inline]] void note_if_evacuated(Address slot, Address reference) noexcept {
    const std::uint8_t target = tables_.generation_byte(reference);
    if (target != gen2_byte && target < tables_.generation_byte(slot)) [[unlikely]]
      note({slot, target - 2});
  }

  void shade_handle(Host& host, Handle& handle, Address target) noexcept {
    switch (HandleTable::kind(&handle)) {
      case HandleKind::dependent:
        // The last pause would find these too, but it would have to trace them itself.
        if (!tables_.is_old(target) || is_marked(target)) shade(handle.extra.load());
        return;
      case HandleKind::counted: return host.is_counted_root(target) ? shade(target) : void();
      case HandleKind::finalizable:
      case HandleKind::destructible: return ReadyList::is_queued(handle) ? shade(target) : void();
      default: return shade(target);
    }
  }

  void take_watched(Span regions) noexcept {
    static_assert(Model::barrier.watch_shift == page_shift);
    for (Address group = regions.begin; group < regions.end; group += 64 * page_bytes) {
      std::uint8_t* bytes = tables_.watch + (group - tables_.base) / page_bytes;
      std::uint64_t watched = affinity::nonzero_bytes(bytes);
      if (!watched) continue;
      std::memset(bytes, 0, 64);
      const Space space = tables_.region(group).space;
      for (; watched && space != Space::free && tables_.is_old(group); watched &= watched - 1) {
        const Address page = group + std::countr_zero(watched) * page_bytes;
        // A free page could become an object while a step reads it.
        if (space != Space::large || tables_.page(page).owner) push(page | join::Task{page_shift} << size_field);
      }
    }
  }

  [[gnu::always_inline]] void reach(Address reference) noexcept {
    const Address cell = O::cell(reference);
    const Header header = header_of(cell);
    const Fate kind = fate(reference);
    if (!Claims<Model>::mark(tables_, cell, Model::cell_bytes(cell, header), kind, false, uncounted_)) return;
    if (kind != Fate::large) return Model::visit(cell, header, *this);
    if (!Model::has_references(header)) return;
    const Span pages = tables_.large_span(tables_.page(cell).owner);
    push(pages.begin | join::Task(std::bit_width(pages.bytes() - 1)) << size_field);
  }

  // A span of more than a page lies in one large object, and may reach past its end.
  [[nodiscard]] Span span_of(join::Task task) const noexcept {
    const Address begin = task & ((join::Task{1} << size_field) - 1);
    const Address end = begin + (Address{1} << (task >> size_field));
    return {begin, end - begin > page_bytes ? std::min(end, tables_.large_span(tables_.page(begin).owner).end) : end};
  }

  [[gnu::noinline]] void scan_span(join::Task task) noexcept {
    const Span span = span_of(task);
    for (int shift = static_cast<int>(task >> size_field) - 1; shift >= page_shift; --shift) {
      const Address half = span.begin + (Address{1} << shift);
      if (half < span.end) push(half | join::Task(shift) << size_field);
    }
    const Span page{span.begin, span.begin + page_bytes};
    O::each_overlapping(tables_, page, [&](Address cell) {
      if (is_marked(O::reference(cell))) Model::visit(cell, header_of(cell), page, *this);
    });
  }

  [[gnu::always_inline]] void push(join::Task task) noexcept {
    if (size_ == most_) [[unlikely]]
      spill(most_ / 2);
    stack_[size_++] = task;
  }

  // Gives the oldest tasks to the backlog. Those that do not fit are marked and watched, which the next pause undoes.
  [[gnu::noinline]] void spill(std::size_t count) noexcept {
    if (count == 0) return;
    for (std::size_t index = state_.backlog.give(std::span(stack_).first(count)); index < count; ++index) {
      const join::Task task = stack_[index];
      state_.spilled.store(true);
      if (task >> size_field) {
        tables_.set_watch(span_of(task));
        continue;
      }
      const Span cell{O::cell(task), O::cell(task) + Model::cell_bytes(O::cell(task), header_of(O::cell(task)))};
      if (Claims<Model>::mark(tables_, cell.begin, cell.bytes(), fate(task), false, uncounted_))
        tables_.set_watch(cell);
    }
    size_ = std::copy(stack_.begin() + count, stack_.begin() + size_, stack_.begin()) - stack_.begin();
  }

  // A slot that is dropped here and then given an unmarked target has its page watched, and so is met again.
  [[gnu::noinline]] bool review_weak_slots() noexcept {
    flush_notes();
    std::array<Slot, 64> slots;
    std::size_t count = 0;
    {
      const std::lock_guard guard(state_.lock);
      while (count < slots.size() && !state_.met_weak_slots.empty()) slots[count++] = state_.met_weak_slots.pop();
    }
    for (const Slot slot : std::span(slots).first(count)) __builtin_prefetch(at<void>(slot));
    for (const Slot slot : std::span(slots).first(count)) {
      const Address reference = Model::load(slot);
      if (tables_.is_old(reference) && !is_marked(reference)) note({slot, doubtful_note});
    }
    return count != 0 || size_ != 0;
  }

  [[gnu::noinline]] void note(Note added) noexcept {
    if (note_count_ == notes_.size()) flush_notes();
    notes_[note_count_++] = added;
  }

  void flush_notes() noexcept {
    if (note_count_ == 0) return;
    const std::lock_guard guard(state_.lock);
    for (const auto [slot, index] : std::span(notes_).first(std::exchange(note_count_, 0))) {
      if (index < 0) {
        join::Buffer<Slot>& list = !tables_.is_old(slot) ? state_.young_weak_slots
                                   : index == met_note   ? state_.met_weak_slots
                                                         : state_.doubtful_weak_slots;
        // With no room to list it, the slot is strong for this collection.
        if (!list.try_push(slot)) shade(Model::load(slot));
      } else if (auto& batch = state_.batches[index];
                 batch.slots.size() == most_batch_slots || !batch.slots.try_push(slot)) {
        batch.too_popular = true;
      }
    }
  }

  const Tables tables_;
  Background& state_;
  std::array<join::Task, 1024> stack_;
  const std::size_t most_;
  std::size_t size_ = 0;
  std::array<Note, 64> notes_;
  std::size_t note_count_ = 0;
  Tally uncounted_;  // The sweep measures what lives.
};

}  // namespace harrow::core
