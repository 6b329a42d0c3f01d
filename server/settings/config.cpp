// Resolving the table against code and the environment, and wording what is wrong with either.
#include "server/settings/config.hpp"

#include <spdlog/fmt/fmt.h>
#include <unistd.h>

#include <algorithm>
#include <numeric>
#include <string_view>
#include <utility>

#include "affinity/text.hpp"
#include "server/settings/table.hpp"

namespace harrow::server {
namespace {

using affinity::trim;

// The C library's case functions follow the host's locale, in which "I" need not pair with "i".
std::string change_case(std::string_view text, char from_a, char to_a) {
  std::string changed{text};
  for (char& letter : changed) {
    if (letter >= from_a && letter < from_a + 26) letter = static_cast<char>(letter - from_a + to_a);
  }
  return changed;
}

std::string lower(std::string_view text) { return change_case(text, 'A', 'a'); }

// An environment file can leave its byte order mark on the first name, and blanks on any.
std::string clean_name(std::string_view name) {
  constexpr std::string_view byte_order_mark = "\xef\xbb\xbf";
  if (name.starts_with(byte_order_mark)) name.remove_prefix(byte_order_mark.size());
  return change_case(trim(name), 'a', 'A');
}

// Some readers of environment files keep the quotes that a shell would take off.
std::string_view unquoted(std::string_view value) {
  value = trim(value);
  if (value.size() >= 2 && value.front() == value.back() && (value.front() == '"' || value.front() == '\'')) {
    value = trim(value.substr(1, value.size() - 2));
  }
  return value;
}

std::string clean_value(std::string_view value) { return lower(unquoted(value)); }

// A user's text as one short line of plain ASCII, in which what was invisible shows.
std::string printable(std::string_view text) {
  constexpr std::size_t longest = 100;
  std::string shown;
  for (const char byte : text.substr(0, longest)) {
    if (byte == '"' || byte == '\\') shown += {'\\', byte};
    else if (byte >= ' ' && byte <= '~') shown += byte;
    else shown += fmt::format("\\x{:02x}", static_cast<unsigned char>(byte));
  }
  return text.size() > longest ? shown + "..." : shown;
}

std::size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<std::size_t> costs(b.size() + 1);
  std::iota(costs.begin(), costs.end(), 0);
  for (const char letter : a) {
    std::size_t diagonal = costs[0]++;
    for (std::size_t i = 1; i <= b.size(); ++i) {
      const std::size_t cost = std::min({costs[i] + 1, costs[i - 1] + 1, diagonal + (letter == b[i - 1] ? 0 : 1)});
      diagonal = std::exchange(costs[i], cost);
    }
  }
  return costs.back();
}

// The variable that `name` misspells, shortens or lengthens, if there is one.
std::string_view likely_meant(std::string_view name, const std::vector<Row>& table) {
  name = name.substr(variable_prefix.size(), 64);
  std::string_view best;
  std::size_t best_distance = 0;
  for (const Row& row : table) {
    const std::string_view known = row.variable.substr(variable_prefix.size());
    const std::size_t distance = edit_distance(name, known);
    const bool part = name.size() >= 3 && (known.find(name) != std::string_view::npos || name.starts_with(known));
    // Leaving out a word is likelier than changing as many letters.
    const std::size_t weighed = part ? distance : 2 * distance;
    if ((part || distance <= (known.size() + 3) / 3) && (best.empty() || weighed < best_distance)) {
      best = row.variable;
      best_distance = weighed;
    }
  }
  return best;
}

// Kubernetes gives every pod such variables for each service, and one may well be called harrow.
bool describes_a_service(std::string_view name) {
  return name.find("_PORT") != std::string_view::npos || name.find("_SERVICE_") != std::string_view::npos;
}

// The variables that are set, by their proper names. Warns of the rest.
Environment known_variables(const Environment& environment, const std::vector<Row>& table,
                            std::vector<std::string>& warnings) {
  Environment known;
  for (const auto& [typed, value] : environment) {
    const std::string name = clean_name(typed);
    if (!name.starts_with(variable_prefix) || clean_value(value).empty()) continue;
    if (std::any_of(table.begin(), table.end(), [&](const Row& row) { return row.variable == name; })) {
      const auto proper = environment.find(name);
      const bool outranked = typed != name && proper != environment.end() && !clean_value(proper->second).empty();
      if (outranked || !known.emplace(name, value).second) {
        warnings.push_back(fmt::format("\"{}\" is ignored, because {} is set twice", printable(typed), name));
      }
    } else if (!describes_a_service(name)) {
      const std::string_view meant = likely_meant(name, table);
      warnings.push_back(fmt::format("{} is not a setting and is ignored{}", printable(typed),
                                     meant.empty() ? "" : fmt::format("; did you mean {}?", meant)));
    }
  }
  return known;
}

std::string refusal(const Row& row, std::string_view name, std::string_view value, std::size_t memory_limit) {
  const bool of_memory =
      value.find('%') != std::string_view::npos && row.allowed.find("memory limit") != std::string::npos;
  return fmt::format("{}=\"{}\" is not allowed; expected {}{}", name, printable(value), row.allowed,
                     of_memory ? fmt::format(" (the memory limit is {})", kinds::Size::show(memory_limit)) : "");
}

InForce resolve_row(const Row& row, const Settings& code, const Environment& variables, std::size_t memory_limit,
                    Config& config, std::vector<std::string>& errors) {
  InForce in_force{std::string{row.variable}, row.default_value, "default"};
  const auto apply = [&](std::string_view name, std::string_view value, const char* source, Config& into) {
    const std::string text = clean_value(value);
    if (text.empty()) return;
    // Auto is what the log shows for a value left to the collector, and it lets the environment undo the code.
    const auto shown =
        text == "auto" && row.default_value == "auto" ? text : row.apply({text, memory_limit, unquoted(value)}, into);
    if (shown) in_force = {in_force.name, *shown, source};
    else errors.push_back(refusal(row, name, value, memory_limit));
  };

  // A bad value in code is a bug even where the environment overrides it.
  const auto variable = variables.find(row.variable);
  Config overridden;
  apply("Settings::" + lower(row.variable.substr(variable_prefix.size())), row.from_code(code), "code",
        variable == variables.end() ? config : overridden);
  if (variable != variables.end()) apply(row.variable, variable->second, "environment", config);
  return in_force;
}

// What is wrong with values that are each allowed alone.
void check_together(Resolved& resolved, std::size_t memory_limit, std::vector<std::string>& errors) {
  const Config& config = resolved.config;
  const auto said = [&](std::string_view name) {
    const auto setting = std::find_if(resolved.in_force.begin(), resolved.in_force.end(),
                                      [name](const InForce& each) { return each.name == name; });
    return fmt::format("{}={} (from {})", name, printable(setting->value), setting->source);
  };
  const auto warn = [&](std::string text) { resolved.warnings.push_back(std::move(text)); };

  if (config.affinitize && config.affinitize->empty()) {
    errors.push_back(fmt::format("{} and {} have no CPU in common; give one of them, or make them overlap",
                                 said("HARROW_AFFINITIZE_RANGES"), said("HARROW_AFFINITIZE_MASK")));
  }
  if (!config.server && config.heap_count.value_or(1) > 1) {
    warn(fmt::format("{} has no effect with {}", said("HARROW_HEAP_COUNT"), said("HARROW_SERVER")));
  } else if (config.heap_count && config.max_heap_count && *config.heap_count > *config.max_heap_count) {
    warn(fmt::format("{} has no effect with {}", said("HARROW_MAX_HEAP_COUNT"), said("HARROW_HEAP_COUNT")));
  }
  if (config.heap_hard_limit.value_or(0) > memory_limit) {
    warn(fmt::format("{} is above the memory limit of {}", said("HARROW_HEAP_HARD_LIMIT"),
                     kinds::Size::show(memory_limit)));
  }
}

}  // namespace

Environment process_environment() {
  Environment environment;
  for (char** entry = environ; entry != nullptr && *entry != nullptr; ++entry) {
    std::string_view value = *entry;
    const std::string_view name = affinity::take_until(value, "=");
    if (clean_name(name).starts_with(variable_prefix)) environment.emplace(name, value);
  }
  return environment;
}

Resolved resolve(const Settings& code, const Environment& environment, std::size_t memory_limit) {
  const std::vector<Row> table = settings_table();
  Resolved resolved;
  std::vector<std::string> errors;
  const Environment variables = known_variables(environment, table, resolved.warnings);
  for (const Row& row : table) {
    resolved.in_force.push_back(resolve_row(row, code, variables, memory_limit, resolved.config, errors));
  }
  check_together(resolved, memory_limit, errors);
  if (!errors.empty()) throw SettingsError(fmt::format("{}", fmt::join(errors, "\n")));
  return resolved;
}

std::string settings_help() {
  std::string help;
  for (const Row& row : settings_table()) {
    help += fmt::format("{} (default: {})\n    {}\n    Allowed: {}.\n", row.variable, row.default_value, row.meaning,
                        row.allowed);
  }
  return help;
}

}  // namespace harrow::server
