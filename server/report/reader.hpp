// Reading a trace, an event at a time.
#pragma once

#include <cstdio>
#include <functional>

#include "server/report/analysis.hpp"

namespace harrow::report {

// Reads a trace that was cut short up to the cut. Calls `progress` with the bytes read so far. Throws
// std::runtime_error, with words that follow the file's name, for what is no trace, is damaged or is too new.
void read_trace(std::FILE* file, Analysis& analysis, const std::function<void(std::size_t)>& progress);

}  // namespace harrow::report
