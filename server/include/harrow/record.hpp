// What the collector reports: one record per collection, and running totals.
//
// Reasons and names are static strings, meant for people; a later release may word them differently.
#pragma once

#include <array>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "harrow/detail/export.h"

namespace harrow {

// Why a collection began.
enum class Trigger : std::uint8_t {
  alloc_small,      // The gen0 budget was spent.
  alloc_large,      // The budget for large objects was spent.
  induced,          // The program asked.
  out_of_space,     // An allocation found no memory under the limit.
  idle,             // The process had gone quiet.
  low_memory,       // The limit fell below what the heap held.
  external_memory,  // Objects declared much native memory.
  pm_full_gc,       // In provisional mode, a gen1 collection had to grow gen2.
  no_gc_region,     // Room was needed for a no-GC region.
  background,       // A background collection needed a pause.
};

HARROW_API std::string_view name(Trigger trigger) noexcept;

// A worker's time at one join point, summed over the visits of one collection.
struct WorkerTime {
  std::chrono::nanoseconds work{};
  std::chrono::nanoseconds wait{};
  std::uint64_t steals = 0;
};

struct JoinRecord {
  std::string_view name;
  std::chrono::nanoseconds start{};  // Of the first visit, since the runtime began.
  std::chrono::nanoseconds elapsed{};
  std::vector<WorkerTime> workers;  // By heap; zero for a worker that never arrived.
};

// The parts of a pause. What they leave of it is serial bookkeeping.
struct PhaseTimes {
  std::chrono::nanoseconds suspend{};
  std::chrono::nanoseconds roots{};  // Stacks and pins; in a young collection also taking the dirty cards.
  std::chrono::nanoseconds copy{};
  std::chrono::nanoseconds mark{};
  std::chrono::nanoseconds weak{};  // Weak references and finalization.
  std::chrono::nanoseconds plan{};
  std::chrono::nanoseconds relocate{};  // References held by whatever does not move.
  std::chrono::nanoseconds compact{};   // Moving objects, and relocating the references that they hold.
  std::chrono::nanoseconds sweep{};
  std::chrono::nanoseconds verify{};
};

// Sizes include fragmentation, which is the gaps between objects.
struct SpaceSize {
  std::size_t size = 0;
  std::size_t fragmentation = 0;
};

// `pinned` is the small objects that never move, once a collection has seen them; until then they count in gen0.
struct HeapSizes {
  SpaceSize gen0, gen1, gen2, large, pinned;

  [[nodiscard]] constexpr std::size_t size() const noexcept {
    return gen0.size + gen1.size + gen2.size + large.size + pinned.size;
  }
  [[nodiscard]] constexpr std::size_t fragmentation() const noexcept {
    return gen0.fragmentation + gen1.fragmentation + gen2.fragmentation + large.fragmentation + pinned.fragmentation;
  }
};

// Who held a pause up. Threads go by the kernel's numbers, and zero is none.
struct Blame {
  int late_thread = 0;  // The last to stop, if it had to be waited for.
  std::chrono::nanoseconds late_by{};
  int preempted_threads = 0;
  int rescues = 0;         // Times that a thread without a CPU was moved to another.
  int starved_thread = 0;  // The one that had waited longest for that.
  int starved_cpu = -1;    // The CPU that it is pinned to, if it is.
  std::chrono::nanoseconds starved_for{};
  std::chrono::nanoseconds throttled{};  // By the cgroup's CPU quota, summed over CPUs.
};

// A background collection's pauses are those of young collections, whose own records count them.
struct BackgroundTimes {
  std::chrono::nanoseconds first_pause{};
  std::chrono::nanoseconds final_pause{};
  int attempts = 0;  // Pauses that tried to end the marking, the final one included.
  std::chrono::nanoseconds marking{};
  std::chrono::nanoseconds sweeping{};
  std::chrono::nanoseconds work{};             // Beside the program, summed over threads.
  std::chrono::nanoseconds allocation_wait{};  // The longest that an allocation had to help. It counts as `pause`.
};

struct CollectionRecord {
  std::uint64_t index = 0;  // From 1.
  int generation = 0;       // The oldest that was collected.
  Trigger trigger = Trigger::alloc_small;
  std::string_view generation_reason;
  bool concurrent = false;  // A background collection, which gets its index when it ends.
  bool compacted = false;
  std::string_view compaction_reason;

  std::chrono::nanoseconds start{};  // Since the runtime began.
  std::chrono::nanoseconds pause{};  // Suspension included.
  PhaseTimes phases;
  std::vector<JoinRecord> joins;  // With many heaps, only the newer records keep these.
  Blame blame;
  BackgroundTimes background;
  double pause_share = 0;  // Of the runtime's life so far.

  int heaps = 0;
  int workers = 0;       // That were asked to take part.
  double imbalance = 0;  // Of allocation: 0 if the heaps took the same, 1 if one took everything.
  HeapSizes before, after;
  std::size_t allocated_bytes = 0;  // Since the collection before.
  std::size_t survived_bytes = 0;   // Of the generations that were collected.
  std::size_t promoted_bytes = 0;   // Into gen2.
  std::size_t committed_bytes = 0;  // Afterwards, side tables included.
  std::size_t pinned_objects = 0;
  std::size_t dirty_cards = 0;
  std::size_t finalizers_pending = 0;

  // The memory that the heap may use, how much of it is taken, and the load from which memory counts as short.
  std::size_t available_bytes = 0;
  std::size_t load_bytes = 0;
  std::size_t high_load_bytes = 0;

  // What holds for the next collection.
  int next_heaps = 0;
  std::string_view heaps_reason;
  std::size_t gen0_budget = 0;  // Over all heaps.
  std::string_view gen0_reason;
  int tenuring_threshold = 0;
  bool provisional = false;
};

struct Statistics {
  std::array<std::uint64_t, 3> collections{};  // By the oldest generation collected.
  std::uint64_t background_collections = 0;    // Of those of gen2.
  std::chrono::nanoseconds total_pause{};
  std::chrono::nanoseconds longest_pause{};
  std::uint64_t allocated_bytes = 0;
  std::size_t heap_bytes = 0;  // In objects, dead ones included.
  std::size_t committed_bytes = 0;
  std::size_t hard_limit = 0;  // In force: as set, or as a container leaves it. Zero if there is none.
  int heaps = 0;
};

// These need a Runtime, but no Mutator.
HARROW_API Statistics statistics();

// The records of the collections after the given index, oldest first. The latest 1,024 are kept.
HARROW_API std::vector<CollectionRecord> collection_records(std::uint64_t after = 0);

enum class CollectionKind : std::uint8_t { any, young, full_blocking, background };

// The record of the last finished collection of a kind, however long ago.
HARROW_API std::optional<CollectionRecord> last_collection(CollectionKind kind = CollectionKind::any);

}  // namespace harrow
