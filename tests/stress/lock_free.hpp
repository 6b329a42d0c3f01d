// Stacks that threads race on with no lock, and so with no shadow: each link vouches for the one below it.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>

#include "harrow/harrow.hpp"
#include "tests/stress/random.hpp"

namespace harrow::stress {

class LockFreeStacks {
 public:
  // All need a Mutator.
  void create();
  void push_or_pop(Random& random);
  // No other thread may be using the stacks.
  void audit() const;

 private:
  struct Link {
    Ref<Link> next;
    std::int64_t depth = 0;
    std::uint64_t stamp = 0;
    std::uint64_t next_stamp = 0;

    void trace(auto& visit) { visit(next); }
    void check() const;
  };

  static constexpr std::size_t count = 3;

  Root<Array<AtomicRef<Link>>> tops_;
  std::array<std::atomic<std::int64_t>, count> depths_{};
};

}  // namespace harrow::stress
