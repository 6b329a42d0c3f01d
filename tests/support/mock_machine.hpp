// A tree of /proc, /sys and cgroup files, for whatever takes a root directory.
#pragma once

#include <cstddef>
#include <filesystem>
#include <string>

#include "tests/support/temp_dir.hpp"

namespace harrow::tests {

// Has 16 GiB of memory, 12 of them available, and starts in the cgroup v2 /pod/app, with no limits.
class MockMachine : public TempDir {
 public:
  MockMachine() {
    write("proc/meminfo", "MemTotal:       16777216 kB\nMemFree:         1048576 kB\nMemAvailable:   12582912 kB\n");
    write("proc/self/cgroup", "0::/pod/app\n");
    write("proc/self/mountinfo",
          "22 1 8:1 / / rw,relatime shared:1 - ext4 /dev/sda1 rw\n"
          "30 22 0:26 / /sys/fs/cgroup rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate\n");
  }

  // Moves to /pod/app in v1 hierarchies, beside a v2 one that has no controllers.
  void use_v1() const {
    write("proc/self/cgroup", "5:cpuset:/pod/app\n4:memory:/pod/app\n2:cpu,cpuacct:/pod/app\n1:name=systemd:/\n0::/\n");
    write("proc/self/mountinfo",
          "31 30 0:27 / /sys/fs/cgroup/unified rw - cgroup2 cgroup2 rw\n"
          "32 30 0:28 / /sys/fs/cgroup/cpuset rw - cgroup cgroup rw,cpuset\n"
          "33 30 0:29 / /sys/fs/cgroup/cpu,cpuacct rw shared:9 master:2 - cgroup cgroup rw,cpu,cpuacct\n"
          "34 30 0:30 / /sys/fs/cgroup/memory rw - cgroup cgroup rw,memory\n");
  }

  // Writes a file under /sys/fs/cgroup.
  void set(const std::filesystem::path& name, const std::string& text) const {
    write("sys/fs/cgroup" / name, text + "\n");
  }
  void set(const std::filesystem::path& name, std::size_t number) const { set(name, std::to_string(number)); }
};

}  // namespace harrow::tests
