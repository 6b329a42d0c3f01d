// Watches a round as an operator would: with a subscriber, a trace and a census, each turned on by chance.
#pragma once

#include <optional>

#include "tests/stress/graph.hpp"
#include "tests/stress/random.hpp"

namespace harrow::stress {

class Watcher {
 public:
  // While the actors run.
  explicit Watcher(Random& random);
  Watcher(const Watcher&) = delete;
  Watcher& operator=(const Watcher&) = delete;
  ~Watcher();

 private:
  bool traces_ = false;
  std::optional<Subscription> subscription_;
};

// After an exact audit, the census must find at least the objects that have shadows.
void check_census(Graph& graph);

}  // namespace harrow::stress
