// The process's CPUs, from its threads' affinities, its cpuset and the list of online CPUs.
#include "affinity/allowed_cpus.hpp"

#include <algorithm>
#include <array>
#include <system_error>
#include <utility>

#include "affinity/kernel_file.hpp"
#include "affinity/text.hpp"
#include "affinity/thread.hpp"

namespace harrow::affinity {
namespace {

using std::filesystem::path;

CpuSet read_cpus(const path& file) { return CpuSet::parse_list(read_file(file)).value_or(CpuSet{}); }

}  // namespace

CpuSet process_affinity() {
  CpuSet cpus = get_affinity(0).value_or(CpuSet{current_cpu()});
  std::error_code error;
  for (std::filesystem::directory_iterator task{"/proc/self/task", error}, end; !error && task != end;
       task.increment(error)) {
    const auto thread = static_cast<pid_t>(parse_unsigned(task->path().filename().native()).value_or(0));
    for (const int cpu : get_affinity(thread).value_or(CpuSet{})) cpus.add(cpu);
  }
  return cpus;
}

AllowedCpus::AllowedCpus(const CpuSet& affinity, path root)
    : root_(std::move(root)), cpuset_(root_, "cpuset"), offered_(affinity) {
  refresh();
  if (offered_.intersection(affinity) != offered_) confined_to_ = affinity;
  std::array<char, 4096> buffer{};
  const auto possible = CpuSet::parse_list(read_file((root_ / "sys/devices/system/cpu/possible").c_str(), buffer));
  capacity_ = confined_to_ || !possible ? affinity.count() : std::max(possible->count(), affinity.count());
}

void AllowedCpus::refresh() try {
  // A cpuset's effective CPUs are all online. A v2 cgroup without the controller has its nearest ancestor's.
  const Cgroup& cgroup = cpuset_.find();
  CpuSet cpus;
  for (const path& level : cgroup.levels) {
    if (cpus.empty()) cpus = read_cpus(level / (cgroup.v2 ? "cpuset.cpus.effective" : "cpuset.effective_cpus"));
  }
  if (cpus.empty()) cpus = read_cpus(root_ / "sys/devices/system/cpu/online");
  if (!cpus.empty()) offered_ = cpus;
} catch (const TryLater&) {
  return;  // The last answer stands until files can be opened again.
}

CpuSet AllowedCpus::read() {
  refresh();
  CpuSet cpus = offered_.intersection(confined_to_.value_or(offered_));
  if (cpus.empty()) cpus = offered_;  // The kernel, too, drops an affinity that leaves a thread no CPU.

  CpuSet first;
  int room = capacity_;
  for (const int cpu : cpus) {
    if (room-- > 0) first.add(cpu);
  }
  return first;
}

}  // namespace harrow::affinity
