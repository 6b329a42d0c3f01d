// Runs of bits in an array of words. Ranges are [first, last), counted in bits.
#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>

namespace harrow::core::bits {

inline constexpr std::uint64_t all = ~std::uint64_t{0};

// Calls apply(word index, mask) for each word that the range touches.
template <class Apply>
void each_word(std::size_t first, std::size_t last, Apply apply) noexcept {
  while (first < last) {
    const std::size_t count = std::min(last - first, 64 - first % 64);
    apply(first / 64, (all >> (64 - count)) << (first % 64));
    first += count;
  }
}

inline void set(std::uint64_t* words, std::size_t first, std::size_t last) noexcept {
  each_word(first, last, [&](std::size_t word, std::uint64_t mask) { words[word] |= mask; });
}

inline void clear(std::uint64_t* words, std::size_t first, std::size_t last) noexcept {
  each_word(first, last, [&](std::size_t word, std::uint64_t mask) { words[word] &= ~mask; });
}

inline bool test(const std::uint64_t* words, std::size_t bit) noexcept { return (words[bit / 64] >> (bit % 64)) & 1; }

// The first bit of the range that equals Value, or `last`.
template <bool Value>
std::size_t find(const std::uint64_t* words, std::size_t first, std::size_t last) noexcept {
  for (; first < last; first += 64 - first % 64) {
    const std::uint64_t rest = (Value ? words[first / 64] : ~words[first / 64]) >> (first % 64);
    if (rest) return std::min(last, first + std::countr_zero(rest));
  }
  return last;
}

// Calls visit(first, last) for each longest run of bits that equal Value.
template <bool Value, class Visit>
void each_run(const std::uint64_t* words, std::size_t first, std::size_t last, Visit visit) noexcept {
  while ((first = find<Value>(words, first, last)) < last) {
    const std::size_t end = find<!Value>(words, first, last);
    visit(first, end);
    first = end;
  }
}

}  // namespace harrow::core::bits
