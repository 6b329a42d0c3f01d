// Seeded choices.
#pragma once

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <random>

namespace harrow::stress {

class Random {
 public:
  explicit Random(std::uint64_t seed) : engine_(seed) {}

  std::uint64_t word() { return engine_(); }
  std::size_t below(std::size_t bound) { return word() % bound; }
  bool one_in(std::size_t times) { return below(times) == 0; }
  // Below 2^bits, with every order of magnitude as likely as the next.
  std::size_t skewed(int bits) { return below(std::size_t{2} << below(bits)); }

  template <class T>
  T pick(std::initializer_list<T> choices) {
    return choices.begin()[below(choices.size())];
  }

 private:
  std::mt19937_64 engine_;
};

}  // namespace harrow::stress
