// Finding the directories of the process's cgroup and its ancestors, under cgroup v1, v2 or a mix of the two.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace harrow::affinity {

// The process's place in one controller's hierarchy.
struct Cgroup {
  bool v2 = false;
  std::vector<std::filesystem::path> levels;  // Innermost first, as far up as is mounted.
};

// Its owner keeps it to one thread at a time.
class CgroupFinder {
 public:
  CgroupFinder(std::filesystem::path root, std::string controller);

  // Cheap while the process stays in its cgroup: the mount table, which can be long, is read only after a move.
  // Throws TryLater.
  const Cgroup& find();

 private:
  std::filesystem::path root_;
  std::string controller_;
  std::string membership_;  // What /proc/self/cgroup said when cgroup_ was found.
  Cgroup cgroup_;
};

}  // namespace harrow::affinity
