// Notice that a full blocking collection is near, and that it has ended.
#pragma once

#include <atomic>
#include <optional>

#include "harrow/control.hpp"
#include "join/wait.hpp"
#include "server/policy/condemn.hpp"

namespace harrow::server {

// Any thread may call any member. Each field is atomic by itself, and a mix of old and new only shifts the notice.
class FullNotice {
 public:
  void request(int gen2_percent, int large_percent) noexcept {
    gen2_percent_.store(gen2_percent);
    large_percent_.store(large_percent);
    set(requested);
  }

  void cancel() noexcept { set(0); }
  [[nodiscard]] bool is_requested() const noexcept { return state_.load() & requested; }

  // After each collection.
  void update(const policy::ApproachSnapshot& snapshot) noexcept {
    gen2_.store(snapshot.gen2_spent + snapshot.next_promotion);
    large_.store(snapshot.large_spent);
    budget_.store(snapshot.old_budget);
  }

  // Takes the bytes of large objects made since then.
  void check(std::size_t new_large) noexcept {
    if (policy::full_is_approaching({.gen2_spent = gen2_.load(),
                                     .large_spent = large_.load() + new_large,
                                     .old_budget = budget_.load(),
                                     .gen2_threshold = gen2_percent_.load(),
                                     .large_threshold = large_percent_.load()})
            .value) {
      approach();
    }
  }

  // A notice stands until one waiter has taken it, so one that is slow to wake misses nothing.
  void approach() noexcept { change(requested, announced, announced | approaching, 0); }
  void end() noexcept { change(announced, 0, ended, announced); }

  Notice await_approach(std::optional<join::Nanos> timeout) noexcept {
    const Notice notice = await(approaching, timeout);
    // While the collection is yet to end, any end that nobody took is an earlier one's.
    if (notice == Notice::arrived) change(announced, 0, 0, ended);
    return notice;
  }
  Notice await_end(std::optional<join::Nanos> timeout) noexcept { return await(ended, timeout); }

 private:
  enum Bit : std::uint32_t { requested = 1, announced = 2, approaching = 4, ended = 8 };

  void set(std::uint32_t state) noexcept {
    state_.store(state);
    join::wake(state_);
  }

  void change(std::uint32_t needed, std::uint32_t barred, std::uint32_t raise, std::uint32_t lower) noexcept {
    for (std::uint32_t state = state_.load(); (state & needed) && !(state & barred);) {
      if (state_.compare_exchange_weak(state, (state | raise) & ~lower)) return join::wake(state_);
    }
  }

  Notice await(Bit bit, std::optional<join::Nanos> timeout) noexcept {
    if (!is_requested()) return Notice::not_requested;
    const join::Nanos start = join::now();
    for (std::uint32_t state = state_.load(); state & requested; state = state_.load()) {
      if (state_.fetch_and(~bit) & bit) return Notice::arrived;
      const join::Nanos left = timeout ? *timeout - (join::now() - start) : join::Nanos{};
      if (timeout && left <= join::Nanos{}) return Notice::timed_out;
      join::sleep_on(state_, state, left);
    }
    return Notice::cancelled;
  }

  join::Word state_{0};
  std::atomic<int> gen2_percent_{0};
  std::atomic<int> large_percent_{0};
  std::atomic<std::size_t> gen2_{0};
  std::atomic<std::size_t> large_{0};
  std::atomic<std::size_t> budget_{policy::unbounded};
};

}  // namespace harrow::server
