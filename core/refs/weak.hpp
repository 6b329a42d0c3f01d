// Weak processing: what follows the strong trace, in an order that programs can observe.
//
//   1. Dependent handles keep the values of live keys.
//   2. Short weak handles and weak slots to dead objects are cleared.
//   3. Dead finalizable objects are all queued, and then revived with what they reach, dependent values included.
//   4. Long weak handles, dependent handles and the host's weak tables lose what is still dead.
//   5. Objects with destructors that are still dead are queued, and kept until those have run. Nothing can reach them.
#pragma once

#include "core/core.hpp"

namespace harrow::core {

void process_weak_references(Core& core) noexcept;

// Points every handle at where its target is now, and files it under its new generation.
void update_handles(Core& core, Forwarding forward) noexcept;

}  // namespace harrow::core
