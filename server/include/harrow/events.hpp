// Watching the collector: events by subscription, traces and metrics. All of it needs a Runtime, but no Mutator.
//
// Times count from the start of the runtime, and threads go by the kernel's numbers. Names last as long as the process.
#pragma once

#include <array>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "harrow/detail/export.h"
#include "harrow/record.hpp"

namespace harrow {

// A survivor of a young collection. Summing `weight` by type estimates the bytes of each type.
struct PromotionSample {
  enum class Path : std::uint8_t {
    in_plab,       // Copied into a worker's promotion buffer. About one is sampled for each new buffer.
    outside_plab,  // Copied by itself, being too big for that. All are sampled.
    in_place,      // Its region was promoted where it stands.
  };

  std::uint64_t collection = 0;
  std::string_view type;
  std::size_t bytes = 0;
  int age = 0;           // The young collections that it had survived before this one.
  bool tenured = false;  // It went to gen2.
  Path path = Path::in_plab;
  std::size_t plab_bytes = 0;  // Zero unless it is in one.
  std::size_t weight = 0;
};

struct TenuringDistribution {
  std::uint64_t collection = 0;
  int threshold = 0;                       // Survivors of this age and more went to gen2.
  std::array<std::size_t, 16> survived{};  // Bytes, by the age that they had.
};

// There is about one for every 512 KiB that a thread allocates.
struct AllocationSample {
  std::chrono::nanoseconds time{};
  int thread = 0;
  std::string_view type;
  std::size_t bytes = 0;
  bool large = false;
  std::size_t weight = 0;
};

// An allocation could not go on until a collection had made room.
struct AllocationWait {
  std::chrono::nanoseconds start{};
  std::chrono::nanoseconds elapsed{};
  int thread = 0;
  bool large = false;
};

struct HeapCountChange {
  std::chrono::nanoseconds time{};
  int before = 0;
  int after = 0;
  std::string_view reason;
};

// Free regions went back to the kernel.
struct MemoryReturn {
  std::chrono::nanoseconds time{};
  std::size_t bytes = 0;
  std::size_t committed_bytes = 0;  // Afterwards.
};

// Set those that are wanted: samples are taken only while someone wants them. What a handler throws is ignored.
struct EventHandlers {
  std::function<void(const CollectionRecord&)> collection{};  // After that collection's samples and distribution.
  std::function<void(const PromotionSample&)> promotion{};
  std::function<void(const TenuringDistribution&)> tenuring{};
  std::function<void(const AllocationSample&)> allocation{};
  std::function<void(const AllocationWait&)> allocation_wait{};
  std::function<void(const HeapCountChange&)> heap_count{};
  std::function<void(const MemoryReturn&)> memory_return{};
  std::function<void(std::uint64_t)> dropped{};  // So many events were lost, because the handlers fell behind.
};

// While one lives, a thread of its own calls the handlers, one at a time. The collector never waits for them.
// It falls silent when its runtime ends, and in the child of a fork.
class HARROW_API Subscription {
 public:
  // Throws std::system_error if the thread is refused.
  explicit Subscription(EventHandlers handlers);
  // First delivers what has happened so far, unless one of its own handlers is the caller.
  ~Subscription();

  Subscription(const Subscription&) = delete;
  Subscription& operator=(const Subscription&) = delete;

 private:
  std::uint64_t id_ = 0;
};

// Returns when what has happened so far has reached the handlers and the trace. In a handler it does nothing.
HARROW_API void flush_events();

// Replaces the file with a trace of all that happens from now on; %p in its name stands for the process's number.
// With no limit given, HARROW_TRACE_LIMIT holds. Throws std::logic_error if a trace is running, std::invalid_argument
// for a limit under 64 KiB, and std::system_error if the file cannot be opened.
HARROW_API void start_trace(const std::string& file, std::optional<std::size_t> limit_bytes = {});
// Finishes the file, if there is one. Gives the number of events that it lacks.
HARROW_API std::uint64_t stop_trace();

// The collector's state, in text that is valid both as OpenMetrics 1.0 and in Prometheus's own format.
HARROW_API std::string open_metrics();

}  // namespace harrow
