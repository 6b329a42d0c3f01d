// The system calls behind thread.hpp. hwloc's binding calls allocate, so they are not used.
#include "affinity/thread.hpp"

#include <pthread.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>

namespace harrow::affinity {

pid_t thread_id() noexcept { return ::gettid(); }

int current_cpu() noexcept { return std::max(::sched_getcpu(), 0); }

int set_affinity(pid_t thread, const CpuSet& cpus) noexcept {
  return ::syscall(SYS_sched_setaffinity, thread, CpuSet::mask_bytes, cpus.mask()) == 0 ? 0 : errno;
}

std::optional<CpuSet> get_affinity(pid_t thread) noexcept {
  CpuSet cpus;
  if (::syscall(SYS_sched_getaffinity, thread, CpuSet::mask_bytes, cpus.mask()) < 0) return std::nullopt;
  return cpus;
}

void set_thread_name(const char* name) noexcept { ::prctl(PR_SET_NAME, name); }

clockid_t cpu_clock() noexcept {
  clockid_t clock{};
  ::pthread_getcpuclockid(::pthread_self(), &clock);  // Fails only for a thread that has ended.
  return clock;
}

std::optional<std::chrono::nanoseconds> cpu_time(clockid_t clock) noexcept {
  timespec time{};
  if (::clock_gettime(clock, &time) != 0) return std::nullopt;
  return std::chrono::seconds{time.tv_sec} + std::chrono::nanoseconds{time.tv_nsec};
}

}  // namespace harrow::affinity
