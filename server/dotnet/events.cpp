#include "server/dotnet/events.hpp"

namespace harrow::dotnet {

Reason reason_of(const CollectionRecord& record) noexcept {
  switch (record.trigger) {
    case Trigger::alloc_small: return Reason::small;
    case Trigger::alloc_large: return Reason::large;
    case Trigger::induced: return induced_as;
    case Trigger::no_gc_region: return Reason::induced;
    case Trigger::external_memory: return Reason::induced_not_forced;
    case Trigger::out_of_space: return Reason::out_of_space;
    case Trigger::low_memory: return Reason::low_memory;
    case Trigger::pm_full_gc: return Reason::provisional_full;
    // Tools would blame the program for any of the induced kinds.
    case Trigger::idle:
    case Trigger::background: break;
  }
  return Reason::internal;
}

void Events::start(const CollectionRecord& record) noexcept {
  fire_start(++started_, record.generation, reason_of(record), background_number_ ? inside_background : blocking);
}

void Events::end(const CollectionRecord& record, const core::Tally& tally) noexcept {
  fire_end(started_, record, tally);
}

void Events::start_background(const CollectionRecord& young) noexcept {
  background_number_ = ++started_;
  fire_start(background_number_, oldest_generation, reason_of(young), background);
}

void Events::end_background(const CollectionRecord& outcome) noexcept {
  core::Tally tally;
  tally.stayed[core::tenured_age] = outcome.after.gen2.size - outcome.after.gen2.fragmentation;
  tally.marked_large = outcome.after.large.size - outcome.after.large.fragmentation;
  fire_end(std::exchange(background_number_, 0), outcome, tally);
}

void Events::fire_start(std::uint32_t number, int generation, Reason reason, Type type) noexcept {
  if (level_.load() < informational) return;
  clr->events().triggered(static_cast<std::uint32_t>(reason));
  clr->events().start(number, generation, static_cast<std::uint32_t>(reason), type);
}

void Events::fire_end(std::uint32_t number, const CollectionRecord& record, const core::Tally& tally) noexcept {
  if (level_.load() < informational) return;
  const std::array<SpaceSize, 5> sizes = by_generation(record.after);
  std::array<EventSink::Generation, 5> generations{};
  for (std::size_t index = 0; index < sizes.size(); ++index) generations[index].size = sizes[index].size;
  for (int age = 0; age <= core::tenured_age; ++age)
    generations[core::generation_of_age(age)].survived += tally.copied[age] + tally.stayed[age];
  generations[3].survived = tally.marked_large;
  clr->events().end(number, record.generation);
  clr->events().heap_stats(generations, record.finalizers_pending, record.pinned_objects, clr->sync_block_count());
}

void Events::tick(AllocationKind kind, std::size_t granted, Address object, std::size_t bytes) noexcept {
  constexpr std::size_t bytes_per_tick = 100 << 10;
  std::atomic<std::size_t>& since = since_tick_[static_cast<int>(kind)];
  if (since.fetch_add(granted) + granted < bytes_per_tick) return;
  if (const std::size_t total = since.exchange(0))
    clr->events().allocation_tick(total, static_cast<std::uint32_t>(kind), object, bytes);
}

}  // namespace harrow::dotnet
