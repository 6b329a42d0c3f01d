// The records of recent collections, and the totals over all of them.
#pragma once

#include <array>
#include <deque>
#include <mutex>
#include <optional>
#include <vector>

#include "harrow/record.hpp"
#include "join/wait.hpp"

namespace harrow::server {

// Any thread may call any member, but not in a pause.
class History {
 public:
  // Throws std::bad_alloc.
  void add(const CollectionRecord& record);

  [[nodiscard]] std::vector<CollectionRecord> after(std::uint64_t index) const;
  [[nodiscard]] std::optional<CollectionRecord> last(CollectionKind kind) const;

  // So that a fork can keep out of the rest.
  join::Lock& lock() noexcept { return lock_; }

 private:
  mutable join::Lock lock_;  // Protects the rest.
  std::deque<CollectionRecord> records_;
  std::size_t detailed_ = 0;  // How many of the newest still have their joins.
  std::array<std::optional<CollectionRecord>, 4> last_;
};

}  // namespace harrow::server
