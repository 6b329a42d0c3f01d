// Totals over all collections, and their text for a metrics scraper.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <optional>
#include <string>

#include "harrow/record.hpp"

namespace harrow::server {

// Whoever has the turn adds, and any thread reads.
class Metrics {
 public:
  void add(const CollectionRecord& record) noexcept;
  [[nodiscard]] std::string text(const Statistics& now, const std::optional<CollectionRecord>& last,
                                 std::uint64_t dropped_events) const;

 private:
  static constexpr std::array bounds{0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0};

  struct Pauses {
    std::array<std::atomic<std::uint64_t>, bounds.size() + 1> buckets{};  // Not cumulative.
    std::atomic<std::int64_t> nanoseconds{0};
  };

  std::array<Pauses, 3> by_generation_;
  std::atomic<std::int64_t> suspension_{0};
  std::atomic<std::uint64_t> allocated_{0};
  std::atomic<std::uint64_t> promoted_{0};
  std::atomic<std::uint64_t> rescues_{0};
};

}  // namespace harrow::server
