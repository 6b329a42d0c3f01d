// Taking apart the short texts of kernel files and settings, without allocating and whatever the locale.
#pragma once

#include <algorithm>
#include <charconv>
#include <cstdint>
#include <optional>
#include <string_view>
#include <system_error>

namespace harrow::affinity {

inline constexpr std::string_view blanks = " \t\r\n";

constexpr std::string_view trim(std::string_view text) noexcept {
  text.remove_prefix(std::min(text.find_first_not_of(blanks), text.size()));
  text.remove_suffix(text.size() - (text.find_last_not_of(blanks) + 1));
  return text;
}

// Takes from `text` all before the first of `separators`, and drops that separator.
constexpr std::string_view take_until(std::string_view& text, std::string_view separators) noexcept {
  const std::string_view piece = text.substr(0, text.find_first_of(separators));
  text.remove_prefix(std::min(piece.size() + 1, text.size()));
  return piece;
}

// Gives nothing unless the text is digits alone, blanks round them aside, and the number fits.
inline std::optional<std::uint64_t> parse_unsigned(std::string_view text, int base = 10) noexcept {
  text = trim(text);
  std::uint64_t number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number, base);
  if (error != std::errc{} || end != text.data() + text.size()) return std::nullopt;
  return number;
}

// The rest of the line whose first word is `key`, trimmed. Empty if there is no such line.
constexpr std::string_view find_value(std::string_view lines, std::string_view key) noexcept {
  while (!lines.empty()) {
    std::string_view line = take_until(lines, "\n");
    if (line.starts_with(key) && take_until(line, blanks) == key) return trim(line);
  }
  return {};
}

}  // namespace harrow::affinity
