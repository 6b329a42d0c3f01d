// Ending the process on a fault, a crash or a hang, with what it takes to run the same again.
#pragma once

#include <string>

namespace harrow::stress {

// Sets the command that every report ends with. No other thread may run.
void watch(const std::string& command);

// Two minutes without a call of this, or of watch, are a hang.
void note_progress();

[[noreturn]] void fault(const std::string& what);

inline void expect(bool holds, const char* otherwise) {
  if (!holds) fault(otherwise);
}

}  // namespace harrow::stress
