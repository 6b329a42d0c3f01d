// Writes a run's result as JSON.
#include "perf/bench/result.hpp"

#include <cmath>
#include <iomanip>
#include <nlohmann/json.hpp>
#include <sstream>

namespace harrow::bench {

std::string Result::json(const Options& options, std::uint64_t checksum) const {
  std::ostringstream digits;
  digits << std::hex << std::setfill('0') << std::setw(16) << checksum;
  nlohmann::ordered_json line{{"workload", options.workload},
                              {"scale", options.scale},
                              {"threads", options.threads},
                              {"checksum", digits.str()}};
  for (const auto& [name, value] : figures_) {
    if (value == std::trunc(value)) {
      line[name] = std::llround(value);
    } else {
      line[name] = std::round(value * 1e3) / 1e3;
    }
  }
  return line.dump();
}

}  // namespace harrow::bench
