// The table of settings, which drives parsing, checking, help and the log.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "harrow/settings.hpp"
#include "server/settings/config.hpp"
#include "server/settings/kinds.hpp"

namespace harrow::server {

inline constexpr std::string_view variable_prefix = "HARROW_";

struct Row {
  std::string_view variable;  // Without the prefix and in lower case, it names the field of Settings.
  std::string_view meaning;
  std::string allowed;
  std::string default_value;
  // The field of Settings as text, which is empty if it is unset.
  std::function<std::string(const Settings&)> from_code;
  // Stores an allowed value and gives it as the log shows it. Gives nothing for any other.
  std::function<std::optional<std::string>(kinds::Input, Config&)> apply;
};

std::vector<Row> settings_table();

}  // namespace harrow::server
