// A map from bytes to bytes in the collected heap, shared by any number of threads without a lock.
#pragma once

#include <cstddef>
#include <harrow/harrow.hpp>
#include <optional>
#include <string>
#include <string_view>

namespace harrow::kv {

struct Branch;

// Needs a Runtime. Each call opens its own Mutator, so no collection waits for a thread that is doing anything else.
class Store {
 public:
  static constexpr std::size_t max_key_bytes = 1024;

  Store();

  std::optional<std::string> get(std::string_view key) const;

  // Returns whether the key is new. After OutOfMemory, every key has the value that it had before.
  bool put(std::string_view key, std::string_view value);

  // Returns whether the key was there. Allocates nothing, so it works in a full heap.
  bool erase(std::string_view key);

 private:
  Root<Branch> top_;
};

}  // namespace harrow::kv
