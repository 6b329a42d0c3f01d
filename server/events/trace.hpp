// The trace: events as Chrome trace JSON. docs/diagnosis.md gives the format.
#pragma once

#include <memory>
#include <string>

#include "server/events/batch.hpp"

namespace harrow::server {

// Throws as harrow::start_trace says. The code is EBUSY if another process is writing the file.
std::unique_ptr<Listener> open_trace(const std::string& file, std::size_t limit_bytes);

}  // namespace harrow::server
