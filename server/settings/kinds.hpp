// The kinds of value that a setting can have.
//
// Each kind words what it allows, parses text and shows a value. parse takes trimmed, lower-case text and gives
// nothing for what is not allowed. What show writes, parse reads back, so values from code pass the same checks.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "affinity/cpu_set.hpp"
#include "core/forced.hpp"
#include "harrow/settings.hpp"

namespace harrow::server::kinds {

struct Input {
  std::string_view text;
  std::size_t memory_limit;  // What a size given as a percentage is of.
  std::string_view cased{};  // The text, in the letter case that it was given in.
};

struct Switch {
  static std::string allowed();
  static std::optional<bool> parse(Input input);
  static std::string show(bool on);
};

struct Whole {
  int least;
  int most;
  std::string_view unit{};  // May be left out of the text.

  [[nodiscard]] std::string allowed() const;
  [[nodiscard]] std::optional<int> parse(Input input) const;
  [[nodiscard]] std::string show(int number) const;
};

struct Size {
  std::size_t least;
  std::size_t most;
  bool or_percentage = false;

  [[nodiscard]] std::string allowed() const;
  [[nodiscard]] std::optional<std::size_t> parse(Input input) const;
  static std::string show(std::size_t bytes);
};

// A fraction, written as a percentage.
struct Share {
  double least;
  double most;

  [[nodiscard]] std::string allowed() const;
  [[nodiscard]] std::optional<double> parse(Input input) const;
  static std::string show(double share);
};

struct Duration {
  std::chrono::nanoseconds least;
  std::chrono::nanoseconds most;

  [[nodiscard]] std::string allowed() const;
  [[nodiscard]] std::optional<std::chrono::nanoseconds> parse(Input input) const;
  static std::string show(std::chrono::nanoseconds time);
};

struct CpuList {
  static std::string allowed();
  static std::optional<affinity::CpuSet> parse(Input input);
  static std::string show(const affinity::CpuSet& cpus);
  static std::string show(const std::string& list);
};

struct CpuMask {
  static std::string allowed();
  static std::optional<affinity::CpuSet> parse(Input input);
  static std::string show(const affinity::CpuSet& cpus);
  static std::string show(std::uint64_t mask);
};

struct Level {
  static std::string allowed();
  static std::optional<LogLevel> parse(Input input);
  static std::string show(LogLevel level);
};

struct Signal {
  using Choice = std::optional<int>;  // Empty is auto, and 0 is off.

  static std::string allowed();
  static std::optional<Choice> parse(Input input);
  static std::string show(Choice signal);
};

// Empty is off.
struct File {
  static std::string allowed();
  static std::optional<std::string> parse(Input input);
  static std::string show(const std::string& name);
};

struct ForceList {
  static std::string allowed();
  static std::optional<core::Forced> parse(Input input);
  static std::string show(core::Forced forced);
};

}  // namespace harrow::server::kinds
