// The stages of a background collection. Unless it says otherwise, each needs the world stopped, no step under way,
// and the gang begun.
#pragma once

#include "core/core.hpp"

namespace harrow::core {

// Which sparse regions to evacuate once they are swept.
struct EvacuationPlan {
  std::size_t batch_bytes = 0;  // Live, for one young collection to copy. Zero evacuates nothing.
  double sparse_share = 0;      // Only regions with a smaller live share.
};

void begin_marking(Core& core, std::size_t backlog_tasks, const EvacuationPlan& evacuation) noexcept;

// Right after a young collection: finds the roots and the watched pages, and marks until `deadline`. Gives whether
// marking is complete. If it is not, steps go on with it, and a later pause tries again.
bool mark_in_pause(Core& core, bool first, join::Nanos deadline) noexcept;

// Once that is complete: weak processing, freeing dead large objects, and listing the regions to sweep.
void begin_sweeping(Core& core) noexcept;

// A step, with the world running. Gives whether there was anything to do.
bool sweep_step(Core& core, FunctionRef<bool()> should_stop) noexcept;
// Whether steps have nothing more to take, in either stage. It needs only that none is under way.
bool is_drained(const Core& core) noexcept;

// Once all is swept. It needs no stopped world and no gang, only that no step or collection is under way.
void end_sweeping(Core& core) noexcept;

// For a collection of gen1, before cards are taken: condemns the next batch. Gives whether there was one.
bool condemn_batch(Core& core) noexcept;

// Leaves gen2 as it is between background collections, for a blocking one or a new one to begin.
void abandon_background(Core& core) noexcept;

}  // namespace harrow::core
