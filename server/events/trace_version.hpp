// The version of the trace format, which the writer and the report share.
#pragma once

namespace harrow::server {

// New events and fields leave it alone. It rises only when a reader of the one before would misread a trace.
inline constexpr int trace_version = 1;

}  // namespace harrow::server
