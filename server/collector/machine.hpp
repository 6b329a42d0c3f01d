// The machine as the collector uses it: how much memory it may have, and which CPU each heap is on.
#pragma once

#include <atomic>
#include <cstdint>
#include <vector>

#include "affinity/limits.hpp"
#include "affinity/topology.hpp"
#include "core/core.hpp"
#include "server/events/log.hpp"
#include "server/settings/config.hpp"

namespace harrow::server {

// For whoever has the turn, but for the first group of members, which any thread may call.
class Machine {
 public:
  // Throws SettingsError if the CPUs that were asked for cannot be used. `root` is where /proc and /sys are.
  Machine(const Config& config, const Log& log, const std::filesystem::path& root);

  // Relaxed: a stale answer only picks another heap.
  [[nodiscard]] int home_heap(int cpu) const noexcept {
    return home_[cpu % home_.size()].load(std::memory_order_relaxed);
  }
  void count_refill(int cpu) noexcept { refills_[cpu % refills_.size()].fetch_add(1, std::memory_order_relaxed); }
  [[nodiscard]] join::Nanos throttled_time() const noexcept { return limits_.throttled_time(); }

  // `attempt` counts the times that the kernel has refused the address space.
  [[nodiscard]] core::Core::Options core_options(const core::BarrierGeometry& barrier, int attempt) const;
  // Asks for each node's stretch of the arena to lie on that node.
  void place_memory(const core::Core& core) const;

  // Reads the limits and the usable CPUs again.
  void refresh();
  [[nodiscard]] const affinity::Reading& reading() const noexcept { return reading_; }
  // For threads that are not pinned. Empty if the machine is only a described one.
  [[nodiscard]] affinity::CpuSet all_cpus() const noexcept;
  [[nodiscard]] int most_heaps(std::size_t limit) const noexcept;

  // Gives each of `heaps` heaps a CPU and a pinned thread, near where the mutators have run. Not in a pause.
  void place_heaps(core::Core& core, int heaps);
  // After the count of active heaps has changed. Safe in a pause.
  void choose_home_heaps(const core::Core& core) noexcept;
  // For the child of a fork, whose threads must be started and pinned again.
  void forget_placement() noexcept { placed_.clear(); }

 private:
  [[nodiscard]] bool pins() const noexcept;
  [[nodiscard]] int capacity() const noexcept;
  [[nodiscard]] std::vector<affinity::Cpu> heap_cpus() const;
  void pin_threads(core::Core& core, const std::vector<affinity::Cpu>& wanted);

  const Config& config_;
  const Log& log_;
  affinity::Topology topology_;
  affinity::Limits limits_;
  affinity::Reading reading_;
  std::vector<affinity::Cpu> usable_;
  std::vector<affinity::Cpu> placed_;  // By heap.
  std::vector<affinity::Cpu> usable_when_placed_;
  const std::uint64_t seed_;
  bool binding_refused_ = false;
  bool threads_refused_ = false;
  // By the kernel's number for a CPU.
  std::vector<std::atomic<std::uint16_t>> home_;
  std::vector<std::atomic<std::uint32_t>> refills_;
};

}  // namespace harrow::server
