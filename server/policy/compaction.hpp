// What a full collection moves, and whether provisional mode follows it.
#pragma once

#include "harrow/record.hpp"
#include "server/policy/decision.hpp"

namespace harrow::server::policy {

// Taken after marking. Leave out regions with nothing live, which are freed either way.
struct CompactionSnapshot {
  Bytes small_live = 0;
  Bytes small_size = 0;
  Bytes large_size = 0;  // Fragmentation included.
  Bytes large_fragmentation = 0;

  Trigger trigger = Trigger::alloc_small;
  bool requested = false;        // The program asked for compaction, or this is a PMFullGC.
  bool large_requested = false;  // The program asked for large objects to be compacted.
  bool idle = false;
  bool last_resort = false;  // Exhaustion::last_resort.

  Bytes room = unbounded;
  Pressure pressure = Pressure::normal;
  int conserve = 0;
};

struct Compaction {
  bool compact = false;
  double dense_share = 0;  // A region with this live share or more stays where it is. 0 when sweeping.
  bool compact_large = false;
  bool thorough = false;  // No collection could free more.
  std::string_view reason{};
};

Compaction choose_compaction(const CompactionSnapshot& snapshot);

// Taken after a full collection.
struct ProvisionalSnapshot {
  bool provisional = false;
  Pressure pressure = Pressure::normal;
  Bytes heap_size = 0;
  Bytes gen2_size = 0;
  Bytes gen2_fragmentation = 0;
};

// On while memory is short and compaction cannot close gen2's holes, so that filling them beats collecting again.
Decision<bool> provisional_mode(const ProvisionalSnapshot& snapshot);

}  // namespace harrow::server::policy
