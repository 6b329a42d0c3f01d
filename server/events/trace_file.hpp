// A file that grows by whole pieces or not at all, so that a full disk leaves no half of one in the middle.
#pragma once

#include <atomic>
#include <cstddef>
#include <string>
#include <string_view>

namespace harrow::server {

class TraceFile {
 public:
  // Empties the file. Throws std::system_error, with EBUSY if another process is writing it.
  explicit TraceFile(std::string name);
  TraceFile(const TraceFile&) = delete;
  TraceFile& operator=(const TraceFile&) = delete;
  ~TraceFile() { close(); }

  // Waits for a pipe's reader, but not for long once `hurry` is set.
  bool append(std::string_view piece, const std::atomic<bool>& hurry) noexcept;
  void close() noexcept;
  [[nodiscard]] std::size_t bytes() const noexcept { return bytes_; }

 private:
  int file_ = -1;
  std::size_t bytes_ = 0;
};

}  // namespace harrow::server
