// .NET's GC settings, as Harrow's. They stand where a native program's code does, so HARROW_* overrides them.
#pragma once

#include "server/settings/config.hpp"

namespace harrow::dotnet {

// Throws SettingsError.
server::Resolved read_settings(std::size_t memory_limit);

// Whether the program has asked for another limit since then, through AppContext.
bool hard_limit_has_changed(std::size_t memory_limit) noexcept;

}  // namespace harrow::dotnet
