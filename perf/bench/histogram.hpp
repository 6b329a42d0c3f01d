// Latencies in nanoseconds, in buckets at most 1/64 wide. Adding allocates nothing.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <numeric>

namespace harrow::bench {

class Histogram {
 public:
  void add(std::int64_t value) {
    const int shift = std::max(0, 57 - std::countl_zero(static_cast<std::uint64_t>(value)));
    counts_[64 * shift + (value >> shift)]++;
    if (value > max_) max_ = value;
  }

  void merge(const Histogram& other) {
    for (std::size_t i = 0; i < counts_.size(); i++) counts_[i] += other.counts_[i];
    max_ = std::max(max_, other.max_);
  }

  std::int64_t quantile(double q) const {
    auto rank = static_cast<std::int64_t>(std::ceil(q * std::reduce(counts_.begin(), counts_.end())));
    int bucket = 0;
    while ((rank -= counts_[bucket]) > 0) bucket++;
    const int shift = std::max(0, bucket / 64 - 1);
    return std::int64_t{bucket - 64 * shift} << shift;
  }

  std::int64_t max() const { return max_; }

 private:
  std::array<std::int64_t, 64 * 64> counts_{};
  std::int64_t max_ = 0;
};

}  // namespace harrow::bench
