// One thread's random steps on the shared graph.
#pragma once

#include <chrono>
#include <cstdint>

#include "tests/stress/factory.hpp"

namespace harrow::stress {

using Clock = std::chrono::steady_clock;

class Actor {
 public:
  // The shadows of what it makes go to `shadows`.
  Actor(Graph& graph, std::uint64_t seed, Shadows& shadows)
      : graph_(graph), random_(seed), shadows_(shadows), factory_(graph, random_, shadows) {}

  // Ends early once it has made `most_bytes` of shadowed objects. Call it outside any Mutator.
  void run(Clock::time_point until, std::size_t most_bytes, bool induce);

 private:
  // A word of an object. The holder is null if there is none.
  struct Place {
    Held holder;
    std::size_t word = 0;
  };

  template <class Entries>
  auto& any_of(Entries& entries) {
    return entries[random_.below(entries.size())];
  }
  Place place_in(Held holder);
  Held load(Place place);
  void store(Place place, Held value);
  Held find();
  Place find_place();

  void step();
  void rare_step();
  void grow();
  void sow();
  void move_reference();
  void copy_range();
  void use_handles();
  void use_own_handles(Held held);
  void use_header(Held held);
  void run_child();

  Graph& graph_;
  Random random_;
  Shadows& shadows_;
  Factory factory_;
  bool induce_ = false;
};

}  // namespace harrow::stress
