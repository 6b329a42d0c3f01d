// Loads the collector as a runtime of another version would, and exits with 1 if it is refused.
//
//   harrow-other-runtime LIBRARY CALLBACKS_MAJOR HEAP_MINOR
#include <dlfcn.h>

#include <array>
#include <cstdint>
#include <string>

int main(int count, char** arguments) {
  void* library = count == 4 ? dlopen(arguments[1], RTLD_NOW) : nullptr;
  if (!library) return 2;
  std::array<std::uint64_t, 3> version{std::stoul(arguments[2])};
  reinterpret_cast<void (*)(void*)>(dlsym(library, "GC_VersionInfo"))(version.data());

  alignas(void*) std::array<std::uint8_t, 328> debugger_record{5, static_cast<std::uint8_t>(std::stoul(arguments[3]))};
  void* heap = nullptr;
  void* handles = nullptr;
  const auto initialize = reinterpret_cast<int (*)(void*, void**, void**, void*)>(dlsym(library, "GC_Initialize"));
  return initialize(nullptr, &heap, &handles, debugger_record.data()) == 0 ? 0 : 1;
}
