// How each kind of value is spelt. Text that could mean two things is refused, never guessed at.
#include "server/settings/kinds.hpp"

#include <spdlog/fmt/fmt.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <csignal>
#include <initializer_list>

#include "affinity/text.hpp"

namespace harrow::server::kinds {
namespace {

using affinity::CpuSet;
using affinity::parse_unsigned;
using affinity::trim;

bool is_one_of(std::string_view text, std::initializer_list<std::string_view> words) {
  return std::find(words.begin(), words.end(), text) != words.end();
}

bool take_prefix(std::string_view& text, std::string_view prefix) {
  if (!text.starts_with(prefix)) return false;
  text = trim(text.substr(prefix.size()));
  return true;
}

struct Quantity {
  double number;  // Exact for every whole number that a setting allows, and too large a one cannot wrap round.
  bool has_point;
  std::string_view unit;
};

std::optional<Quantity> parse_quantity(std::string_view text) {
  const std::string_view digits = text.substr(0, text.find_first_not_of("0123456789."));
  double number = 0;
  const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), number);
  if (error != std::errc{} || end != digits.data() + digits.size()) return std::nullopt;
  return Quantity{number, digits.find('.') != std::string_view::npos, trim(text.substr(digits.size()))};
}

std::optional<double> to_bytes(const Quantity& quantity) {
  if (is_one_of(quantity.unit, {"", "b", "byte", "bytes"})) {
    if (quantity.has_point) return std::nullopt;  // "85.000" may mean 85,000, and "1.5" has lost its unit.
    return quantity.number;
  }
  const std::size_t power = std::string_view{"kmgt"}.find(quantity.unit.front());
  if (power == std::string_view::npos || !is_one_of(quantity.unit.substr(1), {"", "b", "i", "ib"})) return std::nullopt;
  return std::ldexp(quantity.number, 10 * static_cast<int>(power + 1));
}

std::optional<CpuSet> unless_empty(const std::optional<CpuSet>& cpus) {
  return cpus && !cpus->empty() ? cpus : std::nullopt;
}

constexpr std::array<std::string_view, 5> level_names{"off", "error", "warn", "info", "debug"};

// The rest cannot be caught, report faults, stop or end the process, or come from timers, pipes and children.
struct NamedSignal {
  int number;
  std::string_view word;
  std::string_view name;
};
constexpr std::array<NamedSignal, 7> spare_signals{{{SIGUSR1, "usr1", "SIGUSR1"},
                                                    {SIGUSR2, "usr2", "SIGUSR2"},
                                                    {SIGURG, "urg", "SIGURG"},
                                                    {SIGPWR, "pwr", "SIGPWR"},
                                                    {SIGWINCH, "winch", "SIGWINCH"},
                                                    {SIGXCPU, "xcpu", "SIGXCPU"},
                                                    {SIGXFSZ, "xfsz", "SIGXFSZ"}}};

// What follows RTMIN or RTMAX: nothing, or the sign and a number that stays among the real-time signals.
std::optional<int> parse_signal_offset(std::string_view text, std::string_view sign) {
  if (text.empty()) return 0;
  if (!take_prefix(text, sign)) return std::nullopt;
  return Whole{0, SIGRTMAX - SIGRTMIN}.parse({text, 0});
}

std::optional<int> parse_signal(std::string_view text) {
  const auto number = Whole{1, SIGRTMAX}.parse({text, 0});
  if (number && *number >= SIGRTMIN) return number;
  take_prefix(text, "sig");
  for (const NamedSignal& signal : spare_signals) {
    if (text == signal.word || number == signal.number) return signal.number;
  }
  if (take_prefix(text, "rtmin")) {
    if (const auto offset = parse_signal_offset(text, "+")) return SIGRTMIN + *offset;
  } else if (take_prefix(text, "rtmax")) {
    if (const auto offset = parse_signal_offset(text, "-")) return SIGRTMAX - *offset;
  }
  return std::nullopt;
}

}  // namespace

std::string Switch::allowed() { return "1, true, on or yes; 0, false, off or no"; }

std::optional<bool> Switch::parse(Input input) {
  if (is_one_of(input.text, {"1", "true", "on", "yes"})) return true;
  if (is_one_of(input.text, {"0", "false", "off", "no"})) return false;
  return std::nullopt;
}

std::string Switch::show(bool on) { return on ? "on" : "off"; }

std::string Whole::allowed() const { return fmt::format("a whole number from {} to {}", show(least), show(most)); }

std::optional<int> Whole::parse(Input input) const {
  if (input.text.ends_with(unit)) input.text.remove_suffix(unit.size());
  const auto number = parse_unsigned(input.text);
  if (!number || *number < static_cast<std::uint64_t>(least) || *number > static_cast<std::uint64_t>(most)) {
    return std::nullopt;
  }
  return static_cast<int>(*number);
}

std::string Whole::show(int number) const { return fmt::format("{}{}", number, unit); }

std::string Size::allowed() const {
  return fmt::format("a size from {} to {}, in decimal bytes or with a unit (k, m, g, t){}", show(least), show(most),
                     or_percentage ? ", or a percentage of the memory limit that comes to such a size" : "");
}

std::optional<std::size_t> Size::parse(Input input) const {
  const auto quantity = parse_quantity(input.text);
  if (!quantity) return std::nullopt;
  const bool percentage = or_percentage && quantity->unit == "%" && quantity->number <= 100;
  const auto bytes =
      percentage ? quantity->number * static_cast<double>(input.memory_limit) / 100 : to_bytes(*quantity);
  if (!bytes || *bytes < static_cast<double>(least) || *bytes > static_cast<double>(most)) return std::nullopt;
  return static_cast<std::size_t>(*bytes);
}

std::string Size::show(std::size_t bytes) {
  std::string_view unit = "bytes";
  for (const std::string_view larger : {"KiB", "MiB", "GiB", "TiB"}) {
    if (bytes == 0 || bytes % 1024 != 0) break;
    bytes /= 1024;
    unit = larger;
  }
  return fmt::format("{} {}", bytes, unit);
}

std::string Share::allowed() const {
  return fmt::format("a percentage from {} to {}, with its % sign if below 1", show(least), show(most));
}

std::optional<double> Share::parse(Input input) const {
  const auto quantity = parse_quantity(input.text);
  // A bare "0.1" may mean a tenth, or a tenth of a percent.
  if (!quantity || !(quantity->unit == "%" || (quantity->unit.empty() && quantity->number >= 1))) return std::nullopt;
  const double share = quantity->number / 100;
  if (share < least || share > most) return std::nullopt;
  return share;
}

std::string Share::show(double share) { return fmt::format("{:.12g}%", share * 100); }

std::string Duration::allowed() const {
  return fmt::format("a time from {} to {}, with its unit (us, ms, s)", show(least), show(most));
}

std::optional<std::chrono::nanoseconds> Duration::parse(Input input) const {
  const auto quantity = parse_quantity(input.text);
  if (!quantity) return std::nullopt;
  double nanos = 0;
  if (is_one_of(quantity->unit, {"us", "\u00b5s", "\u03bcs", "usec", "microseconds"})) nanos = quantity->number * 1e3;
  if (is_one_of(quantity->unit, {"ms", "msec", "millis", "milliseconds"})) nanos = quantity->number * 1e6;
  if (is_one_of(quantity->unit, {"s", "sec", "second", "seconds"})) nanos = quantity->number * 1e9;
  if (nanos < least.count() || nanos > most.count()) return std::nullopt;
  return std::chrono::nanoseconds(std::llround(nanos));
}

std::string Duration::show(std::chrono::nanoseconds time) { return fmt::format("{:.12g} ms", time.count() / 1e6); }

std::string CpuList::allowed() {
  return fmt::format("CPU numbers below {} and ranges of them, as in 0-3,8", CpuSet::capacity);
}
std::optional<CpuSet> CpuList::parse(Input input) { return unless_empty(CpuSet::parse_list(input.text)); }
std::string CpuList::show(const CpuSet& cpus) { return cpus.to_string(); }
std::string CpuList::show(const std::string& list) { return list; }

std::string CpuMask::allowed() { return "a hexadecimal mask of at least one CPU, as in 0x3ff"; }
std::optional<CpuSet> CpuMask::parse(Input input) { return unless_empty(CpuSet::parse_mask(input.text)); }
std::string CpuMask::show(std::uint64_t mask) { return fmt::format("{:#x}", mask); }

std::string CpuMask::show(const CpuSet& cpus) {
  std::string digits;
  for (int lowest = CpuSet::capacity - 4; lowest >= 0; lowest -= 4) {
    int digit = 0;
    for (int bit = 0; bit < 4; ++bit) digit |= cpus.contains(lowest + bit) ? 1 << bit : 0;
    if (digit != 0 || !digits.empty()) digits += fmt::format("{:x}", digit);
  }
  return "0x" + digits;
}

std::string Level::allowed() { return fmt::format("{}", fmt::join(level_names, ", ")); }

std::optional<LogLevel> Level::parse(Input input) {
  if (const auto on = Switch::parse(input)) return *on ? LogLevel::info : LogLevel::off;
  const auto* name = std::find(level_names.begin(), level_names.end(), input.text == "warning" ? "warn" : input.text);
  if (name == level_names.end()) return std::nullopt;
  return static_cast<LogLevel>(name - level_names.begin());
}

std::string Level::show(LogLevel level) {
  const auto index = static_cast<std::size_t>(level);
  return index < level_names.size() ? std::string{level_names[index]} : std::to_string(index);
}

std::string Signal::allowed() {
  std::string names;
  for (const NamedSignal& signal : spare_signals) names += fmt::format("{}, ", signal.name);
  return fmt::format("auto, off, or by name or number one of {}SIGRTMIN+n and SIGRTMAX-n", names);
}

std::optional<Signal::Choice> Signal::parse(Input input) {
  // Not "1", which is also the number of SIGHUP.
  if (is_one_of(input.text, {"auto", "true", "on", "yes"})) return std::make_optional<Choice>();
  if (Switch::parse(input) == false) return std::make_optional<Choice>(0);
  if (const auto signal = parse_signal(input.text)) return std::make_optional<Choice>(*signal);
  return std::nullopt;
}

std::string Signal::show(Choice signal) {
  if (!signal) return "auto";
  if (*signal == 0) return "off";
  for (const NamedSignal& spare : spare_signals) {
    if (spare.number == *signal) return std::string{spare.name};
  }
  if (*signal >= SIGRTMIN && *signal <= SIGRTMAX) return fmt::format("SIGRTMIN+{}", *signal - SIGRTMIN);
  return std::to_string(*signal);
}

std::string File::allowed() { return "off, or the name of a file"; }

std::optional<std::string> File::parse(Input input) {
  // Whoever writes 1 or yes does not mean a file of that name.
  if (const auto on = Switch::parse(input)) return *on ? std::nullopt : std::optional(std::string());
  const auto is_control = [](unsigned char byte) { return byte < ' '; };
  if (std::any_of(input.text.begin(), input.text.end(), is_control)) return std::nullopt;
  return std::string(input.cased);
}

std::string File::show(const std::string& name) { return name.empty() ? "off" : name; }

std::string ForceList::allowed() {
  return fmt::format("none, or a comma list of {}", fmt::join(core::force_names, ", "));
}

std::optional<core::Forced> ForceList::parse(Input input) {
  core::Forced forced;
  if (input.text == "none") return forced;
  while (!input.text.empty()) {
    const std::string_view word = trim(affinity::take_until(input.text, ","));
    if (word.empty()) continue;
    const auto* name = std::find(core::force_names.begin(), core::force_names.end(), word);
    if (name == core::force_names.end()) return std::nullopt;
    forced.set(static_cast<core::Force>(name - core::force_names.begin()));
  }
  return forced;
}

std::string ForceList::show(core::Forced forced) {
  std::string list;
  for (std::size_t i = 0; i < core::force_names.size(); ++i) {
    if (forced(static_cast<core::Force>(i))) list.append(list.empty() ? "" : ",").append(core::force_names[i]);
  }
  return list.empty() ? "none" : list;
}

}  // namespace harrow::server::kinds
