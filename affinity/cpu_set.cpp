// CPU sets to and from text.
#include "affinity/cpu_set.hpp"

#include "affinity/text.hpp"

namespace harrow::affinity {

std::optional<CpuSet> CpuSet::parse_list(std::string_view text) noexcept {
  CpuSet cpus;
  for (text = trim(text); !text.empty();) {
    const std::string_view range = take_until(text, ",");
    const std::size_t dash = range.find('-');
    const auto first = parse_unsigned(range.substr(0, dash));
    const auto last = dash == std::string_view::npos ? first : parse_unsigned(range.substr(dash + 1));
    if (!first || !last || *first > *last || *last >= capacity) return std::nullopt;
    for (auto cpu = *first; cpu <= *last; ++cpu) cpus.add(static_cast<int>(cpu));
  }
  return cpus;
}

std::optional<CpuSet> CpuSet::parse_mask(std::string_view text) noexcept {
  text = trim(text);
  if (text.starts_with("0x") || text.starts_with("0X")) text.remove_prefix(2);
  if (text.empty() || text.front() == ',') return std::nullopt;

  // A comma must come before a whole group, or a list such as "1,2" would pass for a mask.
  constexpr std::size_t group_digits = 8;
  std::size_t digits_in_group = 0;
  std::size_t lowest_cpu = 0;  // Of the digit in hand.
  CpuSet cpus;
  for (; !text.empty(); text.remove_suffix(1)) {
    if (text.back() == ',') {
      if (digits_in_group != group_digits) return std::nullopt;
      digits_in_group = 0;
      continue;
    }
    const auto digit = parse_unsigned(text.substr(text.size() - 1), 16);
    if (!digit || (*digit != 0 && lowest_cpu >= capacity)) return std::nullopt;
    if (*digit != 0) cpus.words_[lowest_cpu / word_bits] |= *digit << (lowest_cpu % word_bits);
    lowest_cpu += 4;
    ++digits_in_group;
  }
  return cpus;
}

std::string CpuSet::to_string() const {
  std::string text;
  for (const int cpu : *this) {
    if (!contains(cpu - 1)) text.append(text.empty() ? "" : ",").append(std::to_string(cpu));
    else if (!contains(cpu + 1)) text.append("-").append(std::to_string(cpu));
  }
  return text;
}

}  // namespace harrow::affinity
