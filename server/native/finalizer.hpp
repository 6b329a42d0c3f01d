// The finalizer thread, which runs finalizers and destructors.
#pragma once

#include <array>
#include <atomic>
#include <memory>
#include <optional>

#include "core/refs/ready_queue.hpp"
#include "join/thread.hpp"
#include "server/native/thread.hpp"

namespace harrow::native {

class Finalizer {
 public:
  explicit Finalizer(core::ReadyQueue& ready) noexcept : ready_(ready) {}
  Finalizer(const Finalizer&) = delete;
  Finalizer& operator=(const Finalizer&) = delete;
  ~Finalizer() { stop(); }

  // These three are for the runtime's owner. Without a thread, whoever waits runs the finalizers.
  bool start();
  void stop() noexcept;
  // For the child of a fork: the thread is gone, with whatever it was running. The next notice starts another.
  void forget_thread() noexcept;

  // Any thread may call the rest, at rest.

  // After a collection.
  void notify() noexcept;
  // Waits for what is queued now. With `patience`, gives up when none has finished for that long. Gives whether any
  // ran.
  bool await(std::optional<join::Nanos> patience = {});

  [[nodiscard]] std::uint64_t unfinished() const noexcept;
  [[nodiscard]] bool is_own(const Thread& thread) const noexcept { return &thread == record_.load(); }
  // Whether a thread that makes such objects should wait, so that they do not pile up.
  [[nodiscard]] bool is_behind() const noexcept { return unfinished() > 100'000; }

 private:
  static constexpr std::array lists{core::Ready::finalizer, core::Ready::destructor};

  void serve();
  // Gives whether there were any.
  bool run_batch();

  core::ReadyQueue& ready_;
  std::unique_ptr<join::Thread> thread_;  // The owner's, or after a fork whoever's clears `restart_`.
  std::atomic<const Thread*> record_{nullptr};
  std::atomic<bool> has_thread_{false};
  std::atomic<bool> restart_{false};
  std::atomic<bool> ending_{false};
  join::Word notices_{0};
  join::Word batches_{0};
  std::array<std::atomic<std::uint64_t>, lists.size()> started_{};
  std::array<std::atomic<std::uint64_t>, lists.size()> finished_{};
};

}  // namespace harrow::native
