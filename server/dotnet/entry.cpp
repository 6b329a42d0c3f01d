// The two functions that the runtime looks up in the library, and the start of the heap.
#include <cstdio>

#include "server/dotnet/debugger.hpp"
#include "server/dotnet/host.hpp"
#include "server/dotnet/settings.hpp"

namespace harrow::dotnet {
namespace {

constexpr std::int32_t failed = static_cast<std::int32_t>(0x8000'4005);

// Those of .NET 10. The runtime accepts any collector that claims its major version, so the check falls to us.
constexpr std::uint32_t tested_callbacks = 4;
constexpr Version tested_heap{.major = 5, .minor = 5, .build = 0, .name = "Harrow"};

constinit Version runtime_callbacks{};
constinit Exported heap_interface;

std::int32_t start_heap() noexcept try {
  const std::size_t memory_limit = affinity::Limits().read().memory_limit;
  host = new Host(read_settings(memory_limit), memory_limit);
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "harrow: the heap could not be started: %s\n", error.what());
  return failed;
}

}  // namespace

extern "C" __attribute__((visibility("default"))) void GC_VersionInfo(Version* version) noexcept {
  runtime_callbacks = std::exchange(*version, tested_heap);
}

extern "C" __attribute__((visibility("default"))) std::int32_t GC_Initialize(Clr* runtime, Exported** heap,
                                                                             Exported** handles,
                                                                             DebuggerRecord* record) noexcept {
  if (runtime_callbacks.major != tested_callbacks || record->heap_major != tested_heap.major ||
      record->heap_minor != tested_heap.minor) {
    std::fprintf(
        stderr,
        "harrow: only .NET 10 is supported (GC interface %u.%u, callbacks %u); this runtime has GC interface "
        "%u.%u, callbacks %u. Unset DOTNET_GCPath, DOTNET_GCName or System.GC.Path to use its own collector.\n",
        tested_heap.major, tested_heap.minor, tested_callbacks, record->heap_major, record->heap_minor,
        runtime_callbacks.major);
    return failed;
  }
  clr = runtime;
  record->describe_no_heap();
  heap_interface.open("heap");
  heap_interface.define(34, start_heap);
  define_collection(heap_interface);
  define_reports(heap_interface);
  *heap = &heap_interface;
  *handles = &open_handle_manager();
  return 0;
}

}  // namespace harrow::dotnet
