// The result of a run: named figures, printed as one line of JSON.
#pragma once

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "perf/bench/options.hpp"

namespace harrow::bench {

class Result {
 public:
  void add(std::string name, double value) { figures_.emplace_back(std::move(name), value); }
  std::string json(const Options& options, std::uint64_t checksum) const;

 private:
  std::vector<std::pair<std::string, double>> figures_;
};

}  // namespace harrow::bench
