// Seeded damage to good text, for fuzzing parsers.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <random>
#include <string>
#include <string_view>

namespace harrow::tests {

class Mangler {
 public:
  explicit Mangler(std::uint64_t seed) : random_(seed) {}

  std::size_t below(std::size_t bound) { return random_() % bound; }

  const auto& pick(const auto& choices) { return choices[below(choices.size())]; }

  // Makes up to three edits, or none.
  std::string mangle(std::string text) {
    static constexpr std::array<std::string_view, 22> pieces{"0",
                                                             "9",
                                                             "-",
                                                             ",",
                                                             ".",
                                                             "%",
                                                             " ",
                                                             "\r\n",
                                                             "\n",
                                                             "\"",
                                                             "\\",
                                                             "\\04",
                                                             ":",
                                                             "/",
                                                             "/..",
                                                             "k",
                                                             "0x",
                                                             "e9",
                                                             "max",
                                                             "8191",
                                                             "18446744073709551615",
                                                             "18446744073709551616"};
    for (std::size_t edits = below(4); edits > 0; --edits) {
      const std::size_t at = below(text.size() + 1);
      switch (below(6)) {
        case 0: text.erase(at, 1 + below(3)); break;
        case 1: text.resize(at); break;
        case 2: text.insert(at, 1, static_cast<char>(below(256))); break;
        case 3: text.insert(at, text.substr(below(text.size() + 1), 8)); break;
        default: text.insert(at, pick(pieces));
      }
    }
    return text;
  }

 private:
  std::mt19937_64 random_;
};

}  // namespace harrow::tests
