// A plugin with a copy of the static library of its own.
#include <harrow/harrow.hpp>
#include <stdexcept>

extern "C" {

const void* plugin_library() { return &harrow_abi1_heap; }

// Gives false if it is refused a runtime.
bool plugin_run(bool (*meanwhile)()) {
  try {
    const harrow::Runtime runtime;
    const harrow::Mutator mutator;
    const harrow::Root<int> number = harrow::make<int>(42);
    harrow::collect();
    return meanwhile() && *number == 42;
  } catch (const std::logic_error&) {
    return false;
  }
}
}
