// Ending the process on a fault, a crash or a hang, with what it takes to run the same again.
#pragma once

#include <string>

namespace harrow::stress {

// Sets the command that every report ends with, and how long may pass before the next call. No other thread may run.
void watch(const std::string& command, unsigned patience_seconds);

[[noreturn]] void fault(const std::string& what);

inline void expect(bool holds, const char* otherwise) {
  if (!holds) fault(otherwise);
}

}  // namespace harrow::stress
