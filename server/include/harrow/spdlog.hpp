// Sends the collector's log to a spdlog logger. A program that includes this links spdlog itself.
#pragma once

#include <spdlog/logger.h>

#include <memory>
#include <string_view>
#include <utility>

#include "harrow/control.hpp"

namespace harrow {

// HARROW_LOG chooses the lines, and the logger's own level may drop more. Null goes back to standard error.
inline void log_to(std::shared_ptr<spdlog::logger> logger) {
  if (!logger) return set_log_handler({});
  set_log_handler([logger = std::move(logger)](LogLevel level, std::string_view line) {
    const spdlog::string_view_t text(line.data(), line.size());
    switch (level) {
      case LogLevel::off: return;
      case LogLevel::error: return logger->log(spdlog::level::err, text);
      case LogLevel::warn: return logger->log(spdlog::level::warn, text);
      case LogLevel::info: return logger->log(spdlog::level::info, text);
      case LogLevel::debug: return logger->log(spdlog::level::debug, text);
    }
  });
}

}  // namespace harrow
