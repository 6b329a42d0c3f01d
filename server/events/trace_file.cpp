#include "server/events/trace_file.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>
#include <utility>

namespace harrow::server {

TraceFile::TraceFile(std::string name) {
  for (std::size_t at = name.find("%p"); at != std::string::npos; at = name.find("%p", at))
    name.replace(at, 2, std::to_string(getpid()));
  const auto fail = [&](int error) {
    if (file_ >= 0) ::close(file_);
    throw std::system_error(error, std::generic_category(), "cannot write a trace to \"" + name + '"');
  };
  file_ = open(name.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC | O_NONBLOCK, 0666);
  struct stat status {};
  if (file_ < 0 || fstat(file_, &status) != 0) fail(errno);
  if (!S_ISREG(status.st_mode)) return;
  // Some file systems have no locks, which is no reason to refuse.
  if (flock(file_, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) fail(EBUSY);
  if (ftruncate(file_, 0) != 0) fail(errno);
}

bool TraceFile::append(std::string_view piece, const std::atomic<bool>& hurry) noexcept {
  for (std::string_view rest = piece; !rest.empty();) {
    if (file_ < 0) return false;
    const ssize_t written = write(file_, rest.data(), rest.size());
    if (written > 0) {
      rest.remove_prefix(written);
    } else if (written < 0 && (errno == EAGAIN || errno == EINTR)) {
      pollfd room{.fd = file_, .events = POLLOUT, .revents = 0};
      if (poll(&room, 1, 1000) == 0 && hurry.load()) close();
    } else {
      if (rest.size() != piece.size() && ftruncate(file_, static_cast<off_t>(bytes_)) != 0) close();
      return false;
    }
  }
  bytes_ += piece.size();
  return true;
}

void TraceFile::close() noexcept {
  if (file_ < 0) return;
  flock(file_, LOCK_UN);  // The child of a fork would otherwise keep the lock.
  ::close(std::exchange(file_, -1));
}

}  // namespace harrow::server
