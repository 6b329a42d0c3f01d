// Taking the dirty cards.
//
// They are all taken and cleared before anything is copied. So whatever tracing dirties stays dirty, and scanning a
// card never races with clearing it.
#pragma once

#include "core/core.hpp"

namespace harrow::core {

// Before the join in which the workers call take_cards.
void deal_cards(Core& core) noexcept;
// Clears the cards that the worker claims, and records those of regions that are not being collected.
void take_cards(Core& core, join::Worker& worker) noexcept;

}  // namespace harrow::core
