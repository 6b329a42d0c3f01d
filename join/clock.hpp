// The one clock that the collector measures by.
#pragma once

#include <chrono>

namespace harrow::join {

using Nanos = std::chrono::nanoseconds;

inline Nanos now() noexcept { return std::chrono::steady_clock::now().time_since_epoch(); }

}  // namespace harrow::join
