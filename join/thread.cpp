#include "join/thread.hpp"

#include <csignal>
#include <utility>

#include "affinity/thread.hpp"

namespace harrow::join {

std::unique_ptr<Thread> Thread::start(std::string name, std::function<void()> body, bool small_stack) {
  std::unique_ptr<Thread> thread(new Thread);
  thread->name_ = std::move(name);
  thread->body_ = std::move(body);

  // The new thread inherits the mask. Faults stay unblocked, or a crash would bypass the host's handler.
  sigset_t blocked;
  sigset_t before;
  sigfillset(&blocked);
  for (const int fault : {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGTRAP, SIGSYS, SIGPROF}) sigdelset(&blocked, fault);
  pthread_sigmask(SIG_SETMASK, &blocked, &before);

  const auto run = [](void* argument) -> void* {
    auto& self = *static_cast<Thread*>(argument);
    affinity::set_thread_name(self.name_.c_str());
    self.body_();
    return nullptr;
  };
  if (small_stack) {
    // Hundreds of default stacks would use up a limited address space.
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, 512 << 10);
    thread->running_ = pthread_create(&thread->handle_, &attributes, run, thread.get()) == 0;
    pthread_attr_destroy(&attributes);
  }
  // A stack also holds the host's thread-local data, which can be too much for a small one.
  if (!thread->running_) thread->running_ = pthread_create(&thread->handle_, nullptr, run, thread.get()) == 0;

  pthread_sigmask(SIG_SETMASK, &before, nullptr);
  return thread->running_ ? std::move(thread) : nullptr;
}

Thread::~Thread() {
  if (running_) pthread_join(handle_, nullptr);
}

}  // namespace harrow::join
