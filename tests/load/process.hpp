// What the kernel says of this process: its GC threads and its memory.
#pragma once

#include <sys/types.h>

#include <cstddef>
#include <filesystem>
#include <fstream>
#include <map>
#include <string>
#include <string_view>

namespace harrow::tests::load {

// The rest of the first line of `file` that starts with `key`.
inline std::string field(const std::filesystem::path& file, std::string_view key) {
  std::ifstream lines(file);
  for (std::string line; std::getline(lines, line);) {
    if (line.starts_with(key)) return line.substr(key.size());
  }
  return {};
}

inline std::size_t resident_bytes() { return std::stoul(field("/proc/self/status", "VmRSS:")) * 1024; }

inline std::filesystem::path thread_file(pid_t thread, const char* name) {
  return std::filesystem::path("/proc/self/task") / std::to_string(thread) / name;
}

// By heap.
inline std::map<int, pid_t> gc_threads() {
  std::map<int, pid_t> threads;
  for (const auto& task : std::filesystem::directory_iterator("/proc/self/task")) {
    const std::string heap = field(task.path() / "comm", "harrow-gc-");
    if (!heap.empty()) threads[std::stoi(heap)] = std::stoi(task.path().filename());
  }
  return threads;
}

}  // namespace harrow::tests::load
