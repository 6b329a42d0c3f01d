// Making objects of every kind, each with its shadow.
#pragma once

#include "tests/stress/graph.hpp"

namespace harrow::stress {

// One thread's. Making needs a Mutator, and may throw OutOfMemory.
class Factory {
 public:
  Factory(Graph& graph, Random& random, Shadows& shadows) : graph_(graph), random_(random), shadows_(shadows) {}

  // Gives null if it chose a constructor that throws.
  Held any();
  Held references(std::size_t length);
  Held records(std::size_t length);
  Held frozen(Held next);

  [[nodiscard]] std::size_t made_bytes() const { return made_bytes_; }

 private:
  Shadow& new_shadow(const Kind& kind);
  Held adopt(void* object, Shadow& shadow, std::size_t words, bool fixed);
  std::size_t any_length(std::size_t element_bytes);
  template <class T>
  Held plain(const Kind& kind);
  template <class T>
  Held tracked(const Kind& kind);
  template <class T>
  Held array(const Kind& kind, std::size_t length);
  Held built();

  Graph& graph_;
  Random& random_;
  Shadows& shadows_;
  std::size_t made_bytes_ = 0;
};

}  // namespace harrow::stress
