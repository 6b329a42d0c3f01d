#include "core/refs/weak.hpp"

#include "core/phases/objects.hpp"

namespace harrow::core {
namespace {

using enum HandleKind;

// Calls work(worker, handle, target). Gives false, and runs no join, if there are none of those kinds.
template <class Work>
bool each_handle(Core& core, std::string_view join, std::initializer_list<HandleKind> kinds, Work work) noexcept {
  if (!core.handle_shares.deal(kinds)) return false;
  core.gang.run(join, [&](join::Worker& worker) {
    core.handle_shares.claim(worker, [&](Handle& handle, Address target) { work(worker, handle, target); });
  });
  return true;
}

void keep_dependent_values(Core& core) noexcept {
  Phases& phases = *core.phases;
  const bool any = each_handle(core, "dependent", {dependent}, [&](join::Worker& worker, Handle& handle, Address) {
    const Address value = handle.extra.load();
    if (value && !phases.survivor(value)) core.seats[worker.seat].dependents.push(&handle);
  });
  if (!any) return;

  std::size_t count = 0;
  for (int seat = 0; seat < core.gang.seats(); ++seat) {
    core.seats[seat].first_dependent = std::exchange(count, count + core.seats[seat].dependents.size());
  }
  if (count == 0) return;
  const std::span<Ephemerons::Entry> entries = core.ephemerons.reset(count);
  core.each_heap("dependent", [&](join::Worker&, int index) {
    Seat& seat = core.seats[index];
    Ephemerons::Entry* entry = entries.data() + seat.first_dependent;
    for (const Handle* handle : seat.dependents) {
      *entry = {
          .key = handle->target.load(), .value = handle->extra.load(), .same_bucket = nullptr, .next_due = nullptr};
      core.ephemerons.insert(*entry++);
    }
    seat.dependents.clear();
  });

  // A key that lives already is seen here, and one that is reached from now on finds its entries in the table.
  constexpr std::size_t each = 256;
  core.shares.deal_evenly((count + each - 1) / each);
  phases.trace("dependent", [&](join::Worker& worker, Keeper& keeper) {
    core.shares.claim_evenly(worker, [&](std::size_t batch) {
      for (const auto& entry : entries.subspan(batch * each, std::min(each, count - batch * each))) {
        if (phases.survivor(entry.key)) keeper.keep(entry.value);
      }
    });
  });
}

void clear_dead(Core& core, std::initializer_list<HandleKind> kinds) noexcept {
  each_handle(core, "weak", kinds, [&](join::Worker&, Handle& handle, Address target) {
    if (core.phases->survivor(target)) return;
    Handle::update(handle.target, target, 0);
    if (HandleTable::kind(&handle) == dependent) handle.extra.store(0);
  });
  core.phases->settle_weak_slots();
}

// An object that waits for the finalizer thread is about to die, so its survival must not be taken for a long life.
// Relaxed: the header's type is fixed, and the sum is read in a later join.
void count_waiting(Core& core, Tally& tally, Address from, Address to) noexcept {
  if (core.generation == 2 || core.arena.fate(from) == Fate::kept || core.arena.region(from).age != 0) return;
  const Address cell = to - core.model.prefix_bytes;
  const Header header = load_relaxed(*at<Header>(cell + core.model.header_offset)) & ~staying_bit;
  const std::size_t bytes = core.model.cell_bytes(cell, header);
  tally.waiting += bytes;
  if (to == from) __atomic_fetch_add(&core.arena.region(from).waiting_bytes, bytes, __ATOMIC_RELAXED);
}

// All are classified before any is revived, so that an object is queued even if only another dead one reaches it.
void queue_dead(Core& core, HandleKind kind) noexcept {
  const bool any = each_handle(core, "finalize", {kind}, [&](join::Worker& worker, Handle& handle, Address target) {
    if (core.phases->survivor(target)) return;
    const auto queue = kind == destructible ? Ready::destructor : core.host.classify_finalizable(target);
    if (queue) core.seats[worker.seat].ready[static_cast<int>(*queue)].push(handle);
    else core.handles.destroy(&handle);
  });
  if (!any) return;

  std::size_t queued = 0;
  for (int seat = 0; seat < core.gang.seats(); ++seat) queued += core.ready.add(core.seats[seat].ready);
  if (queued == 0) return;
  core.handle_shares.deal({kind});
  core.phases->trace("finalize", [&](join::Worker& worker, Keeper& keeper) {
    core.handle_shares.claim(worker, [&](Handle& handle, Address target) {
      if (ReadyList::is_queued(handle)) count_waiting(core, core.seats[worker.seat].tally, target, keeper.keep(target));
    });
  });
}

}  // namespace

void process_weak_references(Core& core) noexcept {
  keep_dependent_values(core);
  core.host.after_strong_tracing();
  clear_dead(core, {short_weak});
  queue_dead(core, finalizable);
  clear_dead(core, {long_weak, dependent, counted, weak_interior});
  core.host.update_weak_tables([&](Address reference) { return core.phases->survivor(reference); });
  core.ephemerons.reset(0);
  queue_dead(core, destructible);
  core.phases->settle_weak_slots();
}

void update_handles(Core& core, Forwarding forward) noexcept {
  if (!core.handle_shares.deal(
          {strong, pinned, short_weak, long_weak, dependent, counted, weak_interior, finalizable, destructible})) {
    return;
  }
  core.gang.run("handles", [&](join::Worker& worker) {
    core.handle_shares.claim_blocks(worker, [&](HandleBlock& block) {
      block.each(core.handle_shares.generation(), [&](Handle& handle, Address target) {
        const Address extra = handle.extra.load();
        const Address moved = forward(target);
        Handle::update(handle.target, target, moved);
        if (block.kind == dependent) Handle::update(handle.extra, extra, forward(extra));
        if (block.kind == weak_interior && extra) *at<Address>(extra) += moved - target;
      });
      core.handles.age(block, core.arena, core.handle_shares.generation());
    });
  });
}

}  // namespace harrow::core
