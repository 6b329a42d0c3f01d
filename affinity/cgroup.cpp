// /proc/self/cgroup names a cgroup by its path in the hierarchy. /proc/self/mountinfo tells which part of the
// hierarchy each mount shows. Both paths are relative to the process's cgroup namespace, so either can begin "/..".
#include "affinity/cgroup.hpp"

#include <algorithm>
#include <map>
#include <optional>
#include <string_view>
#include <utility>

#include "affinity/kernel_file.hpp"
#include "affinity/text.hpp"

namespace harrow::affinity {
namespace {

using std::filesystem::path;

bool lists(std::string_view commas, std::string_view word) {
  while (!commas.empty()) {
    if (take_until(commas, ",") == word) return true;
  }
  return false;
}

struct Membership {
  bool v2;
  path cgroup;
};

// Lines are "ID:CONTROLLERS:PATH". A controller belongs to v2 unless a v1 hierarchy has taken it.
std::optional<Membership> find_membership(std::string_view lines, std::string_view controller) {
  std::optional<Membership> unified;
  while (!lines.empty()) {
    std::string_view line = take_until(lines, "\n");
    const std::string_view id = take_until(line, ":");
    const std::string_view controllers = take_until(line, ":");
    if (lists(controllers, controller)) return Membership{false, line};
    if (id == "0" && controllers.empty()) unified = Membership{true, line};
  }
  return unified;
}

// The mount table writes a blank or a backslash as a backslash and three octal digits.
path unescape(std::string_view field) {
  std::string text;
  while (!field.empty()) {
    const auto code = field.size() >= 4 && field[0] == '\\' ? parse_unsigned(field.substr(1, 3), 8) : std::nullopt;
    text += code ? static_cast<char>(*code) : field[0];
    field.remove_prefix(code ? 4 : 1);
  }
  return text;
}

// Maps each mount point of the controller's hierarchy to the cgroup that it shows.
// Lines are "ID PARENT DEVICE ROOT POINT OPTIONS [TAG...] - TYPE SOURCE SUPER_OPTIONS".
std::map<path, path> find_mounts(std::string_view lines, std::string_view controller, bool v2) {
  std::map<path, path> mounts;
  while (!lines.empty()) {
    std::string_view line = take_until(lines, "\n");
    const auto field = [&line] { return take_until(line, " "); };
    for (int skipped = 0; skipped < 3; ++skipped) field();
    const std::string_view top = field();
    const std::string_view point = field();
    while (!line.empty() && field() != "-") continue;
    const std::string_view type = field();
    field();
    // A later mount on the same point hides the earlier one.
    if (v2 ? type == "cgroup2" : type == "cgroup" && lists(field(), controller))
      mounts[unescape(point)] = unescape(top);
  }
  return mounts;
}

// The directories of `cgroup` and its ancestors that a mount of `top` shows, innermost first.
std::vector<path> visible_levels(const path& point, const path& top, const path& cgroup) {
  const auto is_up = [](const path& name) { return name == ".."; };
  const path from = top.relative_path();
  const path to = cgroup.relative_path();
  const auto [rest_of_top, below] = std::mismatch(from.begin(), from.end(), to.begin(), to.end());
  if (std::any_of(below, to.end(), is_up)) return {};
  if (rest_of_top != from.end()) {
    // A mount from above the namespace shows an ancestor, but the names that lead down from it are hidden.
    if (std::all_of(rest_of_top, from.end(), is_up)) return {point};
    return {};
  }
  std::vector<path> levels{point};
  std::for_each(below, to.end(), [&](const path& name) { levels.push_back(levels.back() / name); });
  std::reverse(levels.begin(), levels.end());
  return levels;
}

}  // namespace

CgroupFinder::CgroupFinder(path root, std::string controller)
    : root_(std::move(root)), controller_(std::move(controller)) {}

const Cgroup& CgroupFinder::find() {
  std::string lines = read_file(root_ / "proc/self/cgroup");
  if (lines == membership_) return cgroup_;
  const std::string mount_table = read_file(root_ / "proc/self/mountinfo");

  Cgroup found;
  if (const auto membership = find_membership(lines, controller_)) {
    found.v2 = membership->v2;
    for (const auto& [point, top] : find_mounts(mount_table, controller_, found.v2)) {
      auto levels = visible_levels(root_ / point.relative_path(), top, membership->cgroup);
      if (levels.size() > found.levels.size()) found.levels = std::move(levels);
    }
  }
  cgroup_ = std::move(found);
  membership_ = std::move(lines);
  return cgroup_;
}

}  // namespace harrow::affinity
