// What the threads share: the roots of the graph, its locks and its shadows.
#pragma once

#include <array>
#include <atomic>
#include <memory>
#include <mutex>
#include <vector>

#include "tests/stress/lock_free.hpp"
#include "tests/stress/random.hpp"
#include "tests/stress/shadow.hpp"

namespace harrow::stress {

using Shadows = std::vector<std::unique_ptr<Shadow>>;

// A handle and what it must lead to, under its own lock.
template <class Handle>
struct Entry {
  std::mutex mutex;
  Handle handle;
  Shadow* shadow = nullptr;
  std::uintptr_t address = 0;  // When it was set.
};

// A thread that holds one of these locks allocates nothing, since allocating may run finalizers, which take them too.
class Graph {
 public:
  using Lock = std::unique_lock<std::mutex>;

  // Threads that do not cooperate wait for locks with no Blocking.
  explicit Graph(bool cooperative) : cooperative_(cooperative) {}

  [[nodiscard]] Lock lock(std::mutex& mutex) const;
  [[nodiscard]] Lock lock(Held held) { return lock(stripe(held)); }
  [[nodiscard]] std::array<Lock, 2> lock(Held one, Held other);

  template <class Handle>
  void set(Entry<Handle>& entry, Held held) {
    const Lock guard = lock(entry.mutex);
    entry.handle = held.object;
    entry.shadow = held.shadow;
    entry.address = reinterpret_cast<std::uintptr_t>(held.object);
  }
  Held get(Entry<Root<Object>>& entry) const;
  Held get(Entry<Pinned<Object>>& entry) const;
  Held get(Entry<Weak<Object>>& entry) const;
  Held get(Entry<LongWeak<Object>>& entry) const;  // It may be dead.

  // Checks a random path from an object that may be dead.
  void inspect(Held held, Random& random);
  // An object's finalizer.
  void finalize(Held held);

  // Arrays that last as long as the graph, and so grow old. Constant while threads run.
  std::array<Entry<Root<Object>>, 8> shelves;
  std::array<Entry<Root<Object>>, 4> frozen;

  std::array<Entry<Root<Object>>, 64> roots;
  std::array<Entry<Pinned<Object>>, 16> pins;
  std::array<Entry<Weak<Object>>, 128> weaks;
  std::array<Entry<LongWeak<Object>>, 128> long_weaks;
  LockFreeStacks stacks;

  Shadows shadows;                    // The main thread's, which takes the others' when they end.
  std::size_t most_live_bytes = 0;    // Constant while threads run, as is the next.
  bool memory_is_tight = false;       // Whether OutOfMemory is to be expected.
  std::atomic<bool> settling{false};  // Finalizers revive and allocate nothing.

  std::atomic<std::uint64_t> steps{0};
  std::atomic<std::uint64_t> finalized{0};
  std::atomic<std::uint64_t> destroyed{0};
  std::atomic<std::uint64_t> exhaustions{0};

 private:
  std::mutex& stripe(Held held) {
    return stripes_[reinterpret_cast<std::uintptr_t>(held.shadow) / alignof(std::max_align_t) % stripes_.size()];
  }

  const bool cooperative_;
  std::array<std::mutex, 251> stripes_;
};

}  // namespace harrow::stress
