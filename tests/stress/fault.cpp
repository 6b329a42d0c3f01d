#include "tests/stress/fault.hpp"

#include <execinfo.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <string_view>

#include "core/sanitizers.hpp"

namespace harrow::stress {
namespace {

std::string watched_command;

void say(std::string_view text) {
  [[maybe_unused]] const auto written = ::write(STDERR_FILENO, text.data(), text.size());
}

void report(std::string_view what) {
  for (const auto part :
       std::array<std::string_view, 5>{"harrow-stress: FAULT: ", what, "\n  in: ", watched_command, "\n"})
    say(part);
  std::array<void*, 32> frames{};
  backtrace_symbols_fd(frames.data(), backtrace(frames.data(), frames.size()), STDERR_FILENO);
}

void on_fatal_signal(int signal) {
  report(signal == SIGALRM ? "a hang" : signal == SIGABRT ? "an abort" : "a crash");
  std::signal(signal, SIG_DFL);
  std::raise(signal);
}

}  // namespace

void note_progress() { alarm(120); }

void watch(const std::string& command) {
  watched_command = command;
  void* frame = nullptr;
  backtrace(&frame, 1);  // The first call loads a library, which a signal handler must not.
  struct sigaction action {};
  action.sa_handler = on_fatal_signal;
  for (const int signal : {SIGABRT, SIGALRM, SIGILL, SIGFPE}) sigaction(signal, &action, nullptr);
  // A sanitizer has more to say about these.
  if (HARROW_ADDRESS_SANITIZER + HARROW_THREAD_SANITIZER == 0) {
    for (const int signal : {SIGSEGV, SIGBUS}) sigaction(signal, &action, nullptr);
  }
  note_progress();
}

void fault(const std::string& what) {
  report(what);
  _exit(1);
}

}  // namespace harrow::stress
