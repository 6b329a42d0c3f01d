// Comparing the whole graph with its shadow, between rounds. Call these outside any Mutator.
#pragma once

#include "tests/stress/graph.hpp"

namespace harrow::stress {

// Checks every word of every reachable object, and cuts off whatever makes the graph too large.
void audit(Graph& graph);

// Collects until nothing more dies. Then also checks that all that is unreachable has been finalized, destroyed and
// cleared, and frees its shadows.
void audit_exactly(Graph& graph, CollectionMode mode);

}  // namespace harrow::stress
