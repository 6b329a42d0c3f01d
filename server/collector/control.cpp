// What a program can ask of the collector: collections, no-GC regions, and heed of its native memory.
#include <mutex>

#include "server/collector/collector.hpp"

namespace harrow::server {

void Collector::collect(int generation, CollectionMode mode) noexcept {
  host_.blocking([&] {
    turn_.lock();
    const bool aggressive = mode == CollectionMode::aggressive;
    if (mode == CollectionMode::optimized && (no_gc_.active() || !tuner_.is_worthwhile(generation)))
      return turn_.unlock();
    const bool background = mode == CollectionMode::background && generation == 2;
    if (background && background_in_progress()) return turn_.unlock();
    pause({.trigger = Trigger::induced,
           .generation = aggressive ? 2 : generation,
           .compact = aggressive || mode == CollectionMode::compacting,
           .aggressive = aggressive,
           .background = background});
  });
}

NoGcStart Collector::start_no_gc_region(const NoGcBudget& budget) noexcept {
  const std::size_t large = budget.large_bytes.value_or(budget.total_bytes);
  const std::size_t small = budget.total_bytes - budget.large_bytes.value_or(0);
  const core::Pool& pool = core_->pool;
  if (budget.total_bytes > std::min(pool.limit(), pool.node_span(0).bytes())) return NoGcStart::too_large;

  // The end of a region can waste one small object, and the last page of a large one most of itself.
  const auto wasteful = [&](std::size_t bytes, std::size_t waste, std::size_t per) {
    return policy::scaled(bytes, 1 + policy::share(waste, per));
  };
  const std::size_t threshold = config_.loh_threshold;
  const std::size_t small_need = wasteful(small, threshold + NoGcRegion::chunk_bytes, core::region_bytes - threshold);
  const std::size_t large_need = wasteful(large, core::page_bytes, threshold);
  const auto fits = [&] {
    const std::size_t regions = (small_need + large_need) / core::region_bytes +
                                std::size_t{2} * core_->heap_count.load() + 2 * core::unit_regions;
    const std::size_t in_use = pool.committed_bytes() - pool.warm_bytes();
    return in_use + regions * pool.region_cost() <=
           std::min(pool.limit(), core_->arena.region_count() * pool.region_cost());
  };

  NoGcStart status = NoGcStart::no_memory;
  host_.blocking([&] {
    // No collection ends inside a region, so a program that is always in one ends them here.
    if (core_->background.is(core::Background::Stage::sweeping)) advance_background();
    // First what is due anyway, or a program that is always in a region would never collect. Then all that can be done.
    for (int collections = 0;; ++collections) {
      turn_.lock();
      const bool due =
          collections == 0 && (tuner_.is_worthwhile(0) || (budget.may_collect_fully && tuner_.is_worthwhile(2)));
      if (no_gc_.active()) {
        status = NoGcStart::already_started;
      } else if (!due && fits()) {
        no_gc_.start(small, large);
        status = NoGcStart::started;
      } else if (collections < 1 + budget.may_collect_fully) {
        const bool full = collections == 1 || (budget.may_collect_fully && tuner_.is_worthwhile(2));
        pause({.trigger = Trigger::no_gc_region,
               .generation = full ? 2 : 0,
               .compact = collections == 1,
               .young_only = !budget.may_collect_fully});
        continue;
      }
      return turn_.unlock();
    }
  });
  return status;
}

NoGcEnd Collector::end_no_gc_region() noexcept {
  NoGcEnd status{};
  host_.blocking([&] {
    const std::lock_guard turn(turn_);
    status = no_gc_.end();
  });
  return status;
}

policy::ExternalSnapshot Collector::external_snapshot(std::size_t added) const noexcept {
  return {.added = added,
          .removed = external_removed_.load(),
          .live = tuner_.live(),
          .since_full = join::now() - tuner_.full_end(),
          .full_pause = tuner_.full_pause(),
          .room = machine_.reading().limited ? tuner_.memory().room : policy::unbounded};
}

// Asking the policy needs the turn, so it is asked only every so many bytes.
void Collector::set_external_threshold() noexcept { external_threshold_.store(external_added_.load() + policy::mib); }

void Collector::add_external(std::size_t bytes) noexcept {
  bytes = std::min(bytes, core::max_reservation_bytes);
  if (external_added_.fetch_add(bytes) + bytes < external_threshold_.load() || no_gc_.active()) return;
  host_.blocking([&] {
    turn_.lock();
    set_external_threshold();
    const auto generation = policy::external_collection(external_, external_snapshot(external_added_.load())).value;
    if (!generation || no_gc_.active()) return turn_.unlock();
    if (*generation == 2 && background_in_progress()) {
      // The pacer sees only the heap, so native memory would grow for as long as a gentle cycle takes.
      turn_.unlock();
      help_background(true);
    } else {
      pause({.trigger = Trigger::external_memory, .generation = *generation});
    }
    // The memory comes back only as finalizers run, so the thread that declares it must not outrun them.
    host_.await_finalizers();
  });
}

}  // namespace harrow::server
