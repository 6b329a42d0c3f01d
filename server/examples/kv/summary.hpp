// What the collector did while the server ran, for people to read.
#pragma once

#include <chrono>

namespace harrow::kv {

void print_summary(std::chrono::nanoseconds uptime);

}  // namespace harrow::kv
