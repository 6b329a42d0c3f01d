// The phases of a pause, in order, by the names that the log and the trace give them.
#pragma once

#include <array>
#include <chrono>
#include <string_view>
#include <utility>

#include "harrow/record.hpp"

namespace harrow::server {

constexpr auto phases_of(const PhaseTimes& times) {
  using Phase = std::pair<std::string_view, std::chrono::nanoseconds>;
  return std::to_array<Phase>({{"suspend", times.suspend},
                               {"roots", times.roots},
                               {"copy", times.copy},
                               {"mark", times.mark},
                               {"weak", times.weak},
                               {"plan", times.plan},
                               {"relocate", times.relocate},
                               {"compact", times.compact},
                               {"sweep", times.sweep},
                               {"verify", times.verify}});
}

static_assert(phases_of({}).size() * sizeof(std::chrono::nanoseconds) == sizeof(PhaseTimes), "a phase has no name");

}  // namespace harrow::server
