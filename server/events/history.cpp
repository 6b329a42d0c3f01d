#include "server/events/history.hpp"

#include <algorithm>

namespace harrow::server {

void History::add(const CollectionRecord& record) {
  constexpr std::size_t kept = 1024;
  // Times for every worker at every join would otherwise take tens of MiB on a big machine.
  const std::size_t kept_in_detail = std::clamp<std::size_t>(8 * kept / record.heaps, 1, kept);
  const std::lock_guard guard(lock_);
  records_.push_back(record);
  for (++detailed_; detailed_ > kept_in_detail; --detailed_) {
    std::vector<JoinRecord>().swap(records_[records_.size() - detailed_].joins);
  }
  if (records_.size() > kept) records_.pop_front();
  const CollectionKind full = record.concurrent ? CollectionKind::background : CollectionKind::full_blocking;
  last_[static_cast<int>(record.generation < 2 ? CollectionKind::young : full)] = record;
  last_[static_cast<int>(CollectionKind::any)] = record;
}

std::vector<CollectionRecord> History::after(std::uint64_t index) const {
  const std::lock_guard guard(lock_);
  const auto is_seen = [&](const CollectionRecord& record) { return record.index <= index; };
  return {std::partition_point(records_.begin(), records_.end(), is_seen), records_.end()};
}

std::optional<CollectionRecord> History::last(CollectionKind kind) const {
  const std::lock_guard guard(lock_);
  return last_.at(static_cast<int>(kind));
}

}  // namespace harrow::server
