// Kernel files by system call: a stream would allocate, and would leak its descriptor into another thread's exec.
#include "affinity/kernel_file.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <cerrno>

namespace harrow::affinity {
namespace {

class File {
 public:
  explicit File(const char* name) noexcept : descriptor_(::open(name, O_RDONLY | O_CLOEXEC)) {}
  File(const File&) = delete;
  File& operator=(const File&) = delete;
  ~File() {
    if (descriptor_ >= 0) ::close(descriptor_);
  }

  [[nodiscard]] bool is_open() const noexcept { return descriptor_ >= 0; }

  // The next part of the file. It falls short of the buffer only at the end.
  [[nodiscard]] std::string_view next(std::span<char> buffer) const noexcept {
    std::size_t filled = 0;
    while (is_open() && filled < buffer.size()) {
      const ssize_t got = ::read(descriptor_, &buffer[filled], buffer.size() - filled);
      if (got > 0) filled += static_cast<std::size_t>(got);
      else if (got == 0 || errno != EINTR) break;
    }
    return {buffer.data(), filled};
  }

 private:
  int descriptor_;
};

}  // namespace

std::string read_file(const std::filesystem::path& file) {
  const File in{file.c_str()};
  const int error = in.is_open() ? 0 : errno;
  if (error == EMFILE || error == ENFILE || error == ENOMEM) throw TryLater{};
  std::array<char, 4096> buffer{};
  std::string text;
  for (;;) {
    const std::string_view part = in.next(buffer);
    text += part;
    if (part.size() < buffer.size()) return text;
  }
}

std::string_view read_file(const char* file, std::span<char> buffer) noexcept { return File{file}.next(buffer); }

}  // namespace harrow::affinity
