// Numbered items of work, dealt out by seat. A worker takes its own first, then its node's, then anyone's.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <vector>

#include "join/gang.hpp"

namespace harrow::join {

class Shares {
 public:
  explicit Shares(const Gang& gang) : gang_(gang), shares_(gang.capacity()), stocked_(gang.capacity()) {}

  // Before the job: each seat gets the items from 0 up to count(seat). Gives how many there are in all.
  template <class Count>
  std::size_t deal(Count count) noexcept {
    std::size_t total = 0;
    stocked_.assign(gang_.seats(), [&](int seat) {
      const std::size_t items = count(seat);
      // An empty share is never looked at, so its line can stay where it is.
      if (items == 0) return false;
      shares_[seat].next.store(0, std::memory_order_relaxed);  // Relaxed: the gate orders it before the job.
      shares_[seat].count = items;
      total += items;
      return true;
    });
    return total;
  }

  // Calls work(owner, item) for the items that this worker claims, until none is left.
  template <class Work>
  void claim(Worker& worker, Work work) noexcept {
    gang_.nearest_first(stocked_, worker.seat, [&](int owner) {
      Share& share = shares_[owner];
      // Relaxed: the count only has to be exact. What an item stands for was published by the gate.
      while (share.next.load(std::memory_order_relaxed) < share.count) {
        const std::size_t item = share.next.fetch_add(1, std::memory_order_relaxed);
        if (item >= share.count) break;
        if (item + 1 == share.count) stocked_.erase(owner);
        if (owner != worker.seat) ++worker.steals;
        work(owner, item);
      }
      return false;
    });
  }

  // The same for items from 0 up to `total` that belong to nobody. Each seat gets a run of them.
  void deal_evenly(std::size_t total) noexcept {
    each_ = (total + gang_.seats() - 1) / gang_.seats();
    deal([&](int seat) { return std::min(each_, total - std::min(total, seat * each_)); });
  }

  template <class Work>
  void claim_evenly(Worker& worker, Work work) noexcept {
    claim(worker, [&](int owner, std::size_t item) { work(owner * each_ + item); });
  }

 private:
  struct alignas(affinity::cache_line_bytes) Share {
    std::atomic<std::size_t> next{0};
    std::size_t count = 0;  // Fixed during a job, like each_.
  };

  const Gang& gang_;
  std::vector<Share> shares_;
  SeatSet stocked_;  // At least the seats with items left.
  std::size_t each_ = 0;
};

}  // namespace harrow::join
