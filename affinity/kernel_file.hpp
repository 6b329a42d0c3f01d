// Reading the text files of /proc, /sys and cgroups. A file that is missing or forbidden counts as empty.
#pragma once

#include <filesystem>
#include <span>
#include <string>
#include <string_view>

namespace harrow::affinity {

// The process is out of descriptors, or the kernel out of memory. That passes, and says nothing of the file: a limit
// must not seem to have been lifted.
struct TryLater {};

// Throws TryLater.
std::string read_file(const std::filesystem::path& file);

// Reads as much as fits in `buffer`, without allocating.
std::string_view read_file(const char* file, std::span<char> buffer) noexcept;

}  // namespace harrow::affinity
