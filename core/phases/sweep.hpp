// The last phase: frees the empty regions, lists the holes of the others, and puts the side tables back as they are
// between collections. It reads the marks, and never a dead object, whose type may be gone.
#pragma once

#include "core/core.hpp"

namespace harrow::core {

// Both update Core::sizes.
void sweep_young(Core& core) noexcept;
void sweep_all(Core& core) noexcept;

// For a step of a background collection, with the world running.
void sweep_unswept(Core& core, RegionIndex index, Tally& tally) noexcept;

// Gives the whole pages of the holes in gen2 back to the kernel, for the regions in a span. Not during a collection.
void release_holes(Core& core, Span regions) noexcept;

}  // namespace harrow::core
