// The gate of a join: it admits workers while it is open, and the leader waits only for those that came in.
//
// The epoch, the open bit and the count share one word. So no worker can come in after the leader has closed the gate
// and counted, and none comes in twice for one job.
#pragma once

#include <atomic>
#include <cstdint>

namespace harrow::join {

class Gate {
 public:
  using Epoch = std::uint32_t;

  // The leader's side. It opens only an empty gate.
  void open() noexcept { word_.fetch_add(one_epoch | open_bit); }
  void close() noexcept { word_.fetch_and(~open_bit); }
  [[nodiscard]] bool empty() const noexcept { return (word_.load() & count_mask) == 0; }

  [[nodiscard]] bool admits(Epoch served) const noexcept { return admits(word_.load(), served); }

  // On success `served` becomes the epoch that was entered.
  bool enter(Epoch& served) noexcept {
    std::uint64_t word = word_.load();
    while (admits(word, served)) {
      if (!word_.compare_exchange_weak(word, word + 1)) continue;
      served = epoch(word);
      return true;
    }
    return false;
  }

  // Gives whether the leader may be waiting for this.
  bool leave() noexcept { return (word_.fetch_sub(1) & (open_bit | count_mask)) == 1; }

 private:
  static constexpr std::uint64_t open_bit = std::uint64_t{1} << 31;
  static constexpr std::uint64_t count_mask = open_bit - 1;
  static constexpr std::uint64_t one_epoch = std::uint64_t{1} << 32;

  static Epoch epoch(std::uint64_t word) noexcept { return static_cast<Epoch>(word >> 32); }
  static bool admits(std::uint64_t word, Epoch served) noexcept { return (word & open_bit) && epoch(word) != served; }

  std::atomic<std::uint64_t> word_{0};
};

}  // namespace harrow::join
