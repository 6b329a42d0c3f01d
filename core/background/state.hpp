// A background collection of gen2, as the phases see it.
//
// Marking is by incremental update. While it runs, the barrier sets a *watch* byte for each page into which an unmarked
// old reference is stored. Young objects are never marked: they count as roots. Whatever is promoted, or allocated as
// large, is marked at once, and its pages are watched. Old objects do not move meanwhile, so tasks are plain
// references.
//
// The threads that mark and sweep do so in short steps, and no step overlaps a pause.
#pragma once

#include <array>
#include <atomic>
#include <mutex>
#include <span>

#include "core/host.hpp"
#include "core/tally.hpp"
#include "join/pages.hpp"
#include "join/stealing.hpp"
#include "join/wait.hpp"

namespace harrow::core {

// The marking that is left to do. A step takes some tasks, and gives back what it has not finished.
class Backlog {
 public:
  // Between steps. Drops the tasks; the pages cost nothing until they are used. If the kernel refuses them, marking
  // makes do with the reserve, and spills more.
  void reset(std::size_t capacity) noexcept {
    pages_.resize(0);
    const bool mapped = capacity > reserve_.size() && pages_.resize(capacity * sizeof(join::Task));
    tasks_ = mapped ? std::span(static_cast<join::Task*>(pages_.data()), capacity) : reserve_;
    size_.store(0);
  }

  // Gives how many fitted.
  std::size_t give(std::span<const join::Task> tasks) noexcept {
    const std::lock_guard guard(lock_);
    const std::size_t count = std::min(tasks.size(), tasks_.size() - size_.load());
    std::copy_n(tasks.begin(), count, tasks_.data() + size_.fetch_add(count));
    return count;
  }

  // Leaves half for the others when there are few.
  std::size_t take(std::span<join::Task> room) noexcept {
    const std::lock_guard guard(lock_);
    const std::size_t count = std::min(room.size(), (size_.load() + 1) / 2);
    std::copy_n(tasks_.data() + size_.fetch_sub(count) - count, count, room.begin());
    return count;
  }

  [[nodiscard]] bool empty() const noexcept { return size_.load() == 0; }

 private:
  join::Lock lock_;  // Protects the rest. The size is also read without it.
  join::Pages pages_;
  std::array<join::Task, 256> reserve_{};
  std::span<join::Task> tasks_;
  std::atomic<std::size_t> size_{0};
};

struct Background {
  enum class Stage : std::uint8_t { idle, marking, sweeping, evacuating };

  // Sparse regions that one young collection will evacuate. Batch n has the generation byte n + 1, which is below that
  // of later batches and of the rest of gen2. So the barrier dirties cards for references into it that will still be in
  // place by then, and marking records those that were there already.
  struct Batch {
    join::Buffer<RegionIndex> regions;
    join::Buffer<Address> slots;
    bool too_popular = false;  // Not all of its slots are recorded.
  };
  static constexpr int max_batches = 120;

  [[nodiscard]] bool is(Stage wanted) const noexcept { return stage.load() == wanted; }

  // Whoever leads collections changes this, and to or from `marking` only with the world stopped.
  std::atomic<Stage> stage{Stage::idle};

  Backlog backlog;
  std::atomic<bool> spilled{false};  // Work that did not fit has been left in watch bytes.

  join::Lock lock;  // Protects these five in steps. In pauses the leader needs no lock.
  // Old weak slots whose targets were unmarked when marking met them. Once there is nothing else to mark, steps look
  // again, and leave to the last pause only those that are still in doubt.
  join::Buffer<Slot> met_weak_slots;
  join::Buffer<Slot> doubtful_weak_slots;
  join::Buffer<Slot> young_weak_slots;  // Good only for the pause that found them.
  std::array<Batch, max_batches> batches;
  Tally swept;

  // The leader's.
  int batch_count = 0;
  int next_batch = 0;
  Sizes unswept_sizes;
  join::Buffer<RegionIndex> unswept;  // Fixed while sweeping.
  std::atomic<std::size_t> next_unswept{0};
};

}  // namespace harrow::core
