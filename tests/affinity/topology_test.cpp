// Threads, the CPUs that the process may use, and topologies both real and described.
#include "affinity/topology.hpp"

#include <linux/mempolicy.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <future>
#include <string>
#include <thread>
#include <vector>

#include "affinity/allowed_cpus.hpp"
#include "affinity/thread.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/mock_machine.hpp"
#include "tests/support/scoped_variable.hpp"

namespace harrow::affinity {
namespace {

using namespace std::chrono_literals;
using tests::MockMachine;
using tests::ScopedVariable;

CpuSet cpus(std::string_view list) { return CpuSet::parse_list(list).value(); }

std::string ids(const std::vector<Cpu>& usable) {
  CpuSet set;
  for (const Cpu cpu : usable) set.add(cpu.id);
  return set.to_string();
}

std::vector<int> column(const std::vector<Cpu>& usable, int Cpu::*field) {
  std::vector<int> values;
  values.reserve(usable.size());
  for (const Cpu cpu : usable) values.push_back(cpu.*field);
  return values;
}

TEST_CASE("One thread can pin another and read its CPU time", "[affinity]") {
  const int cpu = *process_affinity().begin();
  std::promise<std::pair<pid_t, clockid_t>> started;
  std::promise<void> pinned;
  const std::future<void> may_go = pinned.get_future();
  auto identity = started.get_future();
  int ran_on = -1;
  std::array<char, 16> name{};
  std::thread worker{[&] {
    set_thread_name("a-name-of-more-than-15-bytes");
    ::pthread_getname_np(::pthread_self(), name.data(), name.size());
    while (cpu_time(cpu_clock()).value_or(1h) < 2ms) continue;
    started.set_value({thread_id(), cpu_clock()});
    may_go.wait();
    ran_on = current_cpu();
  }};
  const auto [thread, clock] = identity.get();
  CHECK(thread != thread_id());
  CHECK(clock != cpu_clock());
  CHECK(cpu_time(clock).value_or(0ns) >= 2ms);
  CHECK(set_affinity(thread, {}) == EINVAL);
  CHECK(set_affinity(thread, {cpu}) == 0);
  CHECK(get_affinity(thread).value_or(CpuSet{}).to_string() == std::to_string(cpu));
  pinned.set_value();
  worker.join();
  CHECK(ran_on == cpu);
  CHECK(std::string{name.data()} == "a-name-of-more-");
  CHECK_FALSE(get_affinity(-1));
}

TEST_CASE("Pinning threads does not change the usable CPUs", "[affinity]") {
  const CpuSet all = get_affinity(0).value();
  const Topology topology;
  REQUIRE(topology.is_this_system());
  CHECK(ids(topology.usable_cpus()) == all.to_string());
  CHECK(topology.cpu_capacity() >= all.count());

  SECTION("the main thread, after start-up") {
    CHECK(set_affinity(0, {*all.begin()}) == 0);
    CHECK(ids(topology.usable_cpus()) == all.to_string());
    CHECK(set_affinity(0, all) == 0);
  }
  SECTION("the thread that starts up") {
    auto usable = std::async(std::launch::async, [&] {
      return set_affinity(0, {*all.begin()}) == 0 ? ids(Topology{}.usable_cpus()) : "not pinned";
    });
    CHECK(usable.get() == all.to_string());
  }
}

TEST_CASE("The allowed CPUs follow hotplug and cpusets", "[affinity]") {
  const MockMachine machine;
  machine.write("sys/devices/system/cpu/possible", "0-15\n");
  machine.write("sys/devices/system/cpu/online", "0-7\n");

  SECTION("hotplug") {
    AllowedCpus allowed{cpus("0-7"), machine.path()};
    CHECK(allowed.capacity() == 16);
    machine.write("sys/devices/system/cpu/online", "0,2-11\n");
    CHECK(allowed.read().to_string() == "0,2-11");
  }
  SECTION("a cpuset that grows and shrinks") {
    const std::string file =
        GENERATE("pod/app/cpuset.cpus.effective", "pod/cpuset.cpus.effective", "cpuset/pod/app/cpuset.effective_cpus");
    if (file.starts_with("cpuset/")) machine.use_v1();
    machine.set("cpuset.cpus.effective", "0-7");
    machine.set(file, "2-3");
    AllowedCpus allowed{cpus("2-3"), machine.path()};
    for (const std::string list : {"2-3", "0-7", "5"}) {
      machine.set(file, list);
      CHECK(allowed.read().to_string() == list);
    }
  }
  SECTION("taskset") {
    AllowedCpus allowed{cpus("1-3"), machine.path()};
    CHECK(allowed.capacity() == 3);
    CHECK(allowed.read().to_string() == "1-3");
    machine.set("pod/app/cpuset.cpus.effective", "2-7");
    CHECK(allowed.read().to_string() == "2-3");
    machine.set("pod/app/cpuset.cpus.effective", "4-7");
    CHECK(allowed.read().to_string() == "4-6");
    machine.set("pod/app/cpuset.cpus.effective", "0-7");
    CHECK(allowed.read().to_string() == "1-3");
  }
  SECTION("no files at all") {
    const tests::TempDir empty;
    CHECK(AllowedCpus{cpus("4,9"), empty.path()}.read().to_string() == "4,9");
  }
}

TEST_CASE("A described machine of 256 CPUs is taken whole", "[affinity]") {
  const ScopedVariable shape{"HWLOC_SYNTHETIC", "pack:4 numa:2 l3:1(size=33554432) core:16 pu:2"};
  const Topology topology;
  CHECK_FALSE(topology.is_this_system());
  CHECK(ids(topology.usable_cpus()) == "0-255");
  CHECK(topology.cpu_capacity() == 256);
  CHECK(topology.node_count() == 8);
  CHECK(topology.node_of(255) == 7);
  CHECK(topology.last_level_cache_bytes() == 33554432);
  CHECK(topology.prefer_node(nullptr, 4096, 7) == 0);
  CHECK(topology.prefer_node(nullptr, 4096, 8) == EINVAL);
}

TEST_CASE("Sparse CPU and node numbers get dense node indices", "[affinity]") {
  const ScopedVariable shape{"HWLOC_SYNTHETIC",
                             "pack:2 [numa(indexes=8,2)] core:2 pu:2(indexes=0,40,1,41,10,2000,11,51)"};
  const Topology topology;
  const auto usable = topology.usable_cpus();
  CHECK(column(usable, &Cpu::id) == std::vector{10, 11, 51, 2000, 0, 1, 40, 41});
  CHECK(column(usable, &Cpu::node) == std::vector{0, 0, 0, 0, 1, 1, 1, 1});
  CHECK(column(usable, &Cpu::core) == std::vector{10, 11, 11, 10, 0, 1, 0, 1});
  CHECK(topology.node_id(0) == 2);
  CHECK(topology.node_id(1) == 8);
  CHECK(topology.node_of(40) == 1);
  for (const int unknown : {-1, 5, 8192}) CHECK(topology.node_of(unknown) == 0);
  CHECK(topology.last_level_cache_bytes() == 0);
}

TEST_CASE("Nodes may lack memory or CPUs", "[affinity]") {
  // Nodes 0 and 3 have no CPUs: the first is as near to all, the second nearest to node 2, which has no memory.
  const MockMachine machine;
  const std::string system = "sys/devices/system/";
  machine.write(system + "cpu/online", "0-1\n");
  for (const std::string cpu : {"0", "1"}) {
    const std::string folder = std::string{system}.append("cpu/cpu").append(cpu).append("/topology/");
    for (const char* file : {"core_cpus", "package_cpus"}) machine.write(folder + file, cpu == "0" ? "1\n" : "2\n");
    for (const char* file : {"core_id", "physical_package_id"}) machine.write(folder + file, cpu);
  }
  machine.write(system + "node/online", "0-3\n");
  const auto add_node = [&](const std::string& id, const char* mask, const char* kib, const char* distances) {
    machine.write(system + "node/node" + id + "/cpumap", mask);
    machine.write(system + "node/node" + id + "/meminfo", "Node " + id + " MemTotal: " + kib + " kB\n");
    machine.write(system + "node/node" + id + "/distance", distances);
  };
  add_node("0", "0\n", "1048576", "10 30 30 40\n");
  add_node("1", "1\n", "1048576", "30 10 20 40\n");
  add_node("2", "2\n", "0", "30 20 10 15\n");
  add_node("3", "0\n", "1048576", "40 40 15 10\n");
  const ScopedVariable root{"HWLOC_FSROOT", machine.path()};

  const Topology topology;
  CHECK(topology.node_count() == 4);
  CHECK(column(topology.usable_cpus(), &Cpu::node) == std::vector{1, 2});
}

TEST_CASE("Memory prefers its node, or one that the process can use", "[affinity]") {
  // The described machine is taken for this one, and its second node is one that the kernel does not have.
  const ScopedVariable shape{"HWLOC_SYNTHETIC", "pack:2 [numa(indexes=0,63)] pu:1"};
  const ScopedVariable real{"HWLOC_THISSYSTEM", "1"};
  const Topology topology;
  CHECK(ids(topology.usable_cpus()) == process_affinity().to_string());

  constexpr std::size_t bytes = 1 << 20;
  void* range = ::mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  REQUIRE(range != MAP_FAILED);
  const int error = topology.prefer_node(range, bytes, GENERATE(0, 1));
  int mode = MPOL_DEFAULT;
  CpuSet nodes;
  if (::syscall(SYS_get_mempolicy, &mode, nodes.mask(), long{CpuSet::capacity}, range, long{MPOL_F_ADDR}) == 0) {
    CHECK(error == 0);
    CHECK(mode == MPOL_PREFERRED);
    CHECK(nodes.to_string() == "0");
  } else {
    const int refusal = errno;  // As in default Docker, or on a kernel without NUMA.
    CHECK(error == refusal);
  }
  ::munmap(range, bytes);
}

}  // namespace
}  // namespace harrow::affinity
