// A resource limit of this process that is changed for one scope.
#pragma once

#include <sys/resource.h>

#include <cerrno>
#include <system_error>

namespace harrow::tests {

class ScopedLimit {
 public:
  ScopedLimit(int resource, rlim_t value) : resource_(resource) {
    ::getrlimit(resource_, &before_);
    const rlimit changed{value, before_.rlim_max};
    if (::setrlimit(resource_, &changed) != 0) throw std::system_error(errno, std::generic_category(), "setrlimit");
  }
  ScopedLimit(const ScopedLimit&) = delete;
  ScopedLimit& operator=(const ScopedLimit&) = delete;
  ~ScopedLimit() { ::setrlimit(resource_, &before_); }

 private:
  int resource_;
  rlimit before_{};
};

}  // namespace harrow::tests
