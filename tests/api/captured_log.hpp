// Collects the lines of the log while it lives.
#pragma once

#include <harrow/control.hpp>
#include <mutex>
#include <string>
#include <string_view>

namespace harrow::tests::api {

class CapturedLog {
 public:
  CapturedLog() {
    set_log_handler([this](LogLevel, std::string_view line) {
      const std::lock_guard guard(mutex_);
      text_.append(line) += '\n';
    });
  }
  ~CapturedLog() { set_log_handler({}); }

  std::string text() {
    const std::lock_guard guard(mutex_);
    return text_;
  }

 private:
  std::mutex mutex_;
  std::string text_;  // Under mutex_.
};

}  // namespace harrow::tests::api
