// A live set that can check itself, and the loads that the tests of a running collector put on it.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <random>
#include <thread>

#include "harrow/harrow.hpp"

namespace harrow::tests::load {

inline constexpr std::size_t kib = 1 << 10;
inline constexpr std::size_t mib = 1 << 20;

using Words = Array<std::size_t>;

// Each slot is empty, or holds an array that starts and ends with the slot's number. No member needs a Mutator.
class Store {
 public:
  explicit Store(std::size_t slots) : slots_(slots) {
    const Mutator mutator;
    table_ = make_array<Ref<Words>>(slots);
  }

  [[nodiscard]] std::size_t slots() const { return slots_; }
  // Needs a Mutator, unlike the rest.
  [[nodiscard]] Words* at(std::size_t slot) const { return (*table_)[slot]; }

  void put(std::size_t slot, std::size_t bytes) const {
    const Mutator mutator;
    Words* words = make_array<std::size_t>(bytes / sizeof(std::size_t));
    (*words)[0] = (*words)[words->size() - 1] = slot;
    (*table_)[slot] = words;
  }

  void fill(std::size_t bytes) const {
    const Mutator mutator;
    for (std::size_t slot = 0; slot < slots_; ++slot) put(slot, bytes);
  }

  // Replaces `count` random slots, and makes `garbage` more arrays for each.
  void churn(std::size_t count, std::size_t bytes, int garbage = 0) {
    const Mutator mutator;
    for (; count > 0; --count) {
      const std::size_t slot = random_() % slots_;
      for (int made = 0; made <= garbage; ++made) put(slot, bytes);
    }
  }

  template <class Doomed>
  void drop_if(Doomed doomed) const {
    const Mutator mutator;
    for (std::size_t slot = 0; slot < slots_; ++slot) {
      if (doomed(slot)) (*table_)[slot] = nullptr;
    }
  }

  // How many slots hold what was put there.
  [[nodiscard]] std::size_t intact() const {
    const Mutator mutator;
    std::size_t count = 0;
    for (std::size_t slot = 0; slot < slots_; ++slot) {
      const Words* words = at(slot);
      count += words != nullptr && (*words)[0] == slot && (*words)[words->size() - 1] == slot;
    }
    return count;
  }

  // Fills slot after slot until memory runs out, with `garbage` dead arrays for each live one.
  [[nodiscard]] std::optional<OutOfMemory> leak(std::size_t bytes, int garbage = 0) const {
    try {
      const Mutator mutator;
      for (std::size_t slot = 0; slot < slots_; ++slot) {
        for (int made = 0; made <= garbage; ++made) put(slot, bytes);
      }
    } catch (const OutOfMemory& error) {
      return error;
    }
    return {};
  }

 private:
  std::size_t slots_;
  Root<Array<Ref<Words>>> table_;
  std::minstd_rand random_;
};

inline void make_garbage(std::size_t total, std::size_t each = kib) {
  const Mutator mutator;
  for (std::size_t made = 0; made < total; made += each) keep_alive(make_array<std::byte>(each));
}

// Runs `step` until `done`, or gives false after a time that only a failure takes.
template <class Step, class Done>
bool repeat_until(Step step, Done done, std::chrono::milliseconds patience = std::chrono::seconds(90)) {
  for (const auto end = std::chrono::steady_clock::now() + patience; !done(); step()) {
    if (std::chrono::steady_clock::now() > end) return false;
  }
  return true;
}

template <class Done>
bool eventually(Done done, std::chrono::milliseconds patience = std::chrono::seconds(90)) {
  return repeat_until([] { std::this_thread::sleep_for(std::chrono::milliseconds(10)); }, done, patience);
}

}  // namespace harrow::tests::load
