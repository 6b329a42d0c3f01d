// Events as they travel to those who listen: in batches, which all listeners share and none changes.
#pragma once

#include <atomic>
#include <cstdint>
#include <vector>

#include "harrow/events.hpp"

namespace harrow::server {

struct Batch {
  std::vector<AllocationSample> allocations;
  std::vector<AllocationWait> waits;
  std::vector<PromotionSample> promotions;
  std::vector<TenuringDistribution> distributions;
  std::vector<CollectionRecord> collections;
  std::vector<HeapCountChange> heap_counts;
  std::vector<MemoryReturn> returns;

  // The kinds of event, as bits, in the order of `each`.
  enum Kind : unsigned { allocation = 1, wait = 2, promotion = 4, all = 127 };

  // Calls visit(events, handler) for each kind, where `handler` is its member of EventHandlers.
  template <class Visit>
  void each(Visit visit) const {
    visit(allocations, &EventHandlers::allocation);
    visit(waits, &EventHandlers::allocation_wait);
    visit(promotions, &EventHandlers::promotion);
    visit(distributions, &EventHandlers::tenuring);
    visit(collections, &EventHandlers::collection);
    visit(heap_counts, &EventHandlers::heap_count);
    visit(returns, &EventHandlers::memory_return);
  }

  [[nodiscard]] std::uint64_t count(unsigned kinds = all) const noexcept {
    std::uint64_t total = 0;
    each([&](const auto& events, auto) {
      if (kinds & 1) total += events.size();
      kinds >>= 1;
    });
    return total;
  }
};

// Its own thread calls all but `kinds`.
class Listener {
 public:
  virtual ~Listener() = default;

  [[nodiscard]] virtual unsigned kinds() const noexcept = 0;
  virtual void start() noexcept {}
  // Gives the number of events that it could not keep.
  virtual std::uint64_t take(const Batch& batch) noexcept = 0;
  virtual void note_dropped(std::uint64_t count) noexcept = 0;
  virtual void finish() noexcept {}

  // Any thread sets these.
  std::atomic<bool> closing{false};  // Someone waits for it to finish.
  std::atomic<bool> muted{false};    // It must run no more of the program's code.
};

}  // namespace harrow::server
