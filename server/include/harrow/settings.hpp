// The collector's settings, as a program gives them in code.
//
// A field left unset takes its default. The environment overrides each field: HARROW_HEAP_COUNT for heap_count,
// and so on. docs/settings.md gives the defaults and what is allowed.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <stdexcept>
#include <string>

#include "harrow/detail/export.h"

namespace harrow {

enum class LogLevel : std::uint8_t { off, error, warn, info, debug };

// The braces let a program name just some fields, as in Settings{.heap_count = 4}, without a compiler warning.
struct Settings {
  std::optional<int> heap_count{};                 // Fixes the number of heaps, which may exceed the CPUs.
  std::optional<int> max_heap_count{};             // Caps the number of heaps that the collector chooses.
  std::optional<std::string> affinitize_ranges{};  // The CPUs for GC threads, as in "0-3,8".
  std::optional<std::uint64_t> affinitize_mask{};  // The same, a bit for each CPU.
  std::optional<bool> no_affinitize{};             // Leaves GC threads unpinned.
  std::optional<bool> server{};                    // False is workstation mode: one heap and no GC threads.

  std::optional<std::size_t> heap_hard_limit{};  // Bytes, side tables included.
  std::optional<std::size_t> gen0_size{};        // Bytes allocated between young collections, over all heaps.
  std::optional<std::size_t> loh_threshold{};    // Objects of this many bytes and more are large.
  std::optional<int> max_tenuring_age{};         // The most collections that an object survives as young.

  std::optional<bool> datas{};               // The heap count and gen0 budget follow the load.
  std::optional<double> datas_target{};      // The share of time in pauses to aim for: 0.02 is 2%.
  std::optional<int> conserve_memory{};      // From 0 to 9: how much time to trade for a smaller heap.
  std::optional<int> high_memory_percent{};  // The memory load from which the collector works to shrink.

  std::optional<bool> concurrent{};                        // Full collections may run in the background.
  std::optional<std::chrono::nanoseconds> pause_target{};  // What a young pause should stay under.

  std::optional<int> preempt_signal{};  // Stops a thread that is late for a collection; 0 turns that off.
  std::optional<bool> verify{};         // Checks the whole heap round each collection.
  std::optional<LogLevel> log{};
  std::optional<std::string> trace{};        // The file that a trace is written to.
  std::optional<std::size_t> trace_limit{};  // The most bytes in that file.
};

// A setting has a value that is not allowed. The message gives the setting, the value and what is allowed.
class HARROW_API SettingsError : public std::invalid_argument {
 public:
  using std::invalid_argument::invalid_argument;
};

}  // namespace harrow
