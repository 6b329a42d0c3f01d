// A set of seats, through which a worker finds those that have something for it.
//
// If each worker looked at every seat, a join would cost cache misses by the square of the heap count. This takes one
// cache line for 512 seats.
#pragma once

#include <atomic>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <vector>

namespace harrow::join {

// Any thread may call any member.
class SeatSet {
 public:
  explicit SeatSet(int capacity) : words_((capacity + 63) / 64) {}

  void insert(int seat) noexcept { words_[seat / 64].fetch_or(bit(seat)); }
  void erase(int seat) noexcept { words_[seat / 64].fetch_and(~bit(seat)); }

  // Makes it those of the first `seats` for which is_member(seat) holds. Relaxed: a gate orders it before the job.
  template <class IsMember>
  void assign(int seats, IsMember is_member) noexcept {
    int seat = 0;
    for (std::atomic<std::uint64_t>& word : words_) {
      std::uint64_t members = 0;
      for (const int end = seat + 64; seat < end && seat < seats; ++seat) members |= is_member(seat) ? bit(seat) : 0;
      word.store(members, std::memory_order_relaxed);
    }
  }

  // Visits the members from `first` on and round again, until visit(seat) gives true. One that is erased meanwhile is
  // passed over.
  template <class Visit>
  bool any_from(int first, Visit visit) const noexcept {
    const int count = static_cast<int>(words_.size());
    for (int step = 0; step <= count; ++step) {
      const int word = (first / 64 + step) % count;
      std::uint64_t left = step == 0 ? -bit(first) : step == count ? bit(first) - 1 : ~std::uint64_t{0};
      while ((left &= words_[word].load()) != 0) {
        if (visit(word * 64 + std::countr_zero(left))) return true;
        left &= left - 1;
      }
    }
    return false;
  }

 private:
  static constexpr std::uint64_t bit(int seat) noexcept { return std::uint64_t{1} << (seat % 64); }

  std::vector<std::atomic<std::uint64_t>> words_;
};

}  // namespace harrow::join
