// CPU sets, and the lists and masks that describe them.
#include "affinity/cpu_set.hpp"

#include <algorithm>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "tests/support/catch.hpp"
#include "tests/support/mangler.hpp"

namespace harrow::affinity {
namespace {

using Cases = std::vector<std::pair<std::string, std::string>>;

std::string shown(const std::optional<CpuSet>& cpus) { return cpus ? cpus->to_string() : "refused"; }

std::string digit_then_zeros(std::string digit, std::size_t zeros) { return digit.append(zeros, '0'); }

TEST_CASE("A CPU set holds sparse numbers up to its capacity", "[affinity]") {
  const CpuSet cpus{8191, 0, 63, 64, 1024, 64, -1, 8192};
  CHECK(std::vector<int>(cpus.begin(), cpus.end()) == std::vector{0, 63, 64, 1024, 8191});
  CHECK(cpus.count() == 5);
  CHECK(cpus.contains(1024));
  CHECK_FALSE(cpus.contains(1));
  CHECK_FALSE(cpus.contains(-1));
  CHECK_FALSE(cpus.contains(8192));
  CHECK_FALSE(cpus.empty());
  CHECK(cpus.intersection({1, 64, 8191}).to_string() == "64,8191");
  CHECK(cpus.intersection({1}).empty());
}

TEST_CASE("CPU lists are read as typed, or refused", "[affinity]") {
  const Cases cases{{"0-3,8", "0-3,8"},
                    {" 8 , 0 - 3 \r\n", "0-3,8"},
                    {"1,2,3,2-5", "1-5"},
                    {"010", "10"},
                    {"0,1,", "0-1"},
                    {"\n", ""},
                    {"0-8191", "0-8191"},
                    {"8192", "refused"},
                    {"3-1", "refused"},
                    {"-1", "refused"},
                    {"1-", "refused"},
                    {"1-2-3", "refused"},
                    {"1,,2", "refused"},
                    {",", "refused"},
                    {"1 2", "refused"},
                    {"0x3", "refused"},
                    {"0:1-10", "refused"},
                    {"4294967297", "refused"},
                    {"0-99999999999999999999", "refused"}};
  for (const auto& [text, expected] : cases) {
    CAPTURE(text);
    CHECK(shown(CpuSet::parse_list(text)) == expected);
  }
}

TEST_CASE("CPU masks are read as typed, or refused", "[affinity]") {
  const Cases cases{{"0x3ff", "0-9"},
                    {" FFC00\n", "10-19"},
                    {"0X10", "4"},
                    {"0", ""},
                    {"3,00000001", "0,32-33"},
                    {"0x10000000000000001", "0,64"},
                    {digit_then_zeros("8", 2047), "8191"},
                    {digit_then_zeros("0", 3000).append("1"), "0"},
                    {digit_then_zeros("1", 2048), "refused"},
                    {"", "refused"},
                    {"0x", "refused"},
                    {"1,2", "refused"},
                    {",00000001", "refused"},
                    {"0-3", "refused"},
                    {"f f", "refused"},
                    {"0xg", "refused"}};
  for (const auto& [text, expected] : cases) {
    CAPTURE(text);
    CHECK(shown(CpuSet::parse_mask(text)) == expected);
  }
}

TEST_CASE("Damaged CPU lists and masks are refused, or read back from their own text", "[affinity][fuzz]") {
  const std::vector<std::string> samples{"0-3,8", "8190-8191", "63-64, 1", "0x3ff", "ff,00000000"};
  tests::Mangler mangler{Catch::rngSeed()};
  int accepted = 0;
  for (int round = 0; round < 10'000; ++round) {
    const std::string text = mangler.mangle(mangler.pick(samples));
    CAPTURE(Catch::rngSeed(), text);
    for (const auto& cpus : {CpuSet::parse_list(text), CpuSet::parse_mask(text)}) {
      if (!cpus) continue;
      ++accepted;
      REQUIRE(text.find_first_not_of("0123456789abcdefABCDEFxX,- \t\r\n") == std::string::npos);
      REQUIRE(shown(CpuSet::parse_list(cpus->to_string())) == cpus->to_string());
      REQUIRE(std::distance(cpus->begin(), cpus->end()) == cpus->count());
    }
  }
  CHECK(accepted > 1000);
}

// Reading back cannot show a text that is misread the same way each time, so these texts are made from a known set.
TEST_CASE("Random CPU lists and masks give the CPUs that they were written from", "[affinity][fuzz]") {
  tests::Mangler mangler{Catch::rngSeed()};
  const auto padded = [&](std::size_t cpu) {
    return std::string(mangler.below(2), ' ').append(mangler.below(2), '0').append(std::to_string(cpu));
  };
  for (int round = 0; round < 300; ++round) {
    const std::size_t bound = std::size_t{CpuSet::capacity} >> mangler.below(12);
    std::set<int> cpus;
    std::string list;
    for (std::size_t ranges = 1 + mangler.below(5); ranges > 0; --ranges) {
      const std::size_t first = mangler.below(bound);
      const std::size_t last = std::min(first + mangler.below(2) * mangler.below(130), bound - 1);
      for (std::size_t cpu = first; cpu <= last; ++cpu) cpus.insert(static_cast<int>(cpu));
      list.append(list.empty() ? "" : ",").append(padded(first));
      if (last != first) list.append("-").append(padded(last));
    }
    const bool grouped = mangler.below(2) == 0;
    std::string mask;
    for (int digit = *cpus.rbegin() / 4; digit >= 0; --digit) {
      std::size_t bits = 0;
      for (int bit = 0; bit < 4; ++bit) bits |= cpus.count(4 * digit + bit) << bit;
      mask += (grouped ? "0123456789abcdef" : "0123456789ABCDEF")[bits];
      if (grouped && digit > 0 && digit % 8 == 0) mask += ',';
    }
    CAPTURE(Catch::rngSeed(), list, mask);
    for (const auto& parsed : {CpuSet::parse_list(list), CpuSet::parse_mask(mask)}) {
      REQUIRE(parsed);
      REQUIRE(std::set<int>(parsed->begin(), parsed->end()) == cpus);
    }
  }
}

}  // namespace
}  // namespace harrow::affinity
