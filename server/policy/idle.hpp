// Giving memory back by the clock: when a quiet process collects unasked, and how much free memory stays resident.
#pragma once

#include "server/policy/decision.hpp"

namespace harrow::server::policy {

struct IdleTick {
  Seconds elapsed{};         // Since the tick before, less pauses: a stopped program is not a quiet one.
  Bytes allocated = 0;       // In that time, large objects included.
  Bytes heap_size = 0;       // Of all generations, garbage included.
  Bytes live = 0;            // As the last full collection found it.
  Seconds expected_pause{};  // Of a full collection now.
  Seconds cpu_time{};        // That the process used since the tick before, less pauses.
};

struct Idle {
  bool collect = false;  // Run a full collection now, and then call idle_after_collection.
  bool quiet = false;
  std::string_view reason{};

  // The rest is the policy's own memory.
  Seconds quiet_for{};
  Seconds rest{};       // Until another idle collection is allowed.
  Bytes allocated = 0;  // Since the last idle collection.
};

Idle idle_at_tick(Idle state, const IdleTick& tick);

// The sizes are those of the heap before and after the collection that idle_at_tick asked for.
Idle idle_after_collection(Idle state, Seconds pause, Bytes before, Bytes after);

struct KeepSnapshot {
  Seconds elapsed{};        // Since the tick before.
  Bytes allocated = 0;      // In gen0, in that time.
  Bytes old_allocated = 0;  // Promoted or allocated as large, in that time.
  Bytes gen0_budget = 0;
  Bytes old_budget = 0;
  Pressure pressure = Pressure::normal;
};

// Free bytes to have resident ahead of need, beyond what is left of gen0's budget. `promoted` is since the tick before.
Bytes free_bytes_to_prepare(Bytes promoted, Pressure pressure);

// Free bytes to keep resident. The rest goes back to the kernel.
Decision<Bytes> free_bytes_to_keep(const KeepSnapshot& snapshot);

}  // namespace harrow::server::policy
