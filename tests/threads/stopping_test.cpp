// Stopping threads that do not cooperate, and the signal that does it.
#include <poll.h>
#include <sys/socket.h>

#include <array>
#include <cerrno>
#include <condition_variable>
#include <csignal>
#include <mutex>
#include <string>
#include <vector>

#include "affinity/thread.hpp"
#include "server/events/log.hpp"
#include "tests/threads/support.hpp"

namespace harrow::tests::threads::stopping {

// A thread that holds the only reference to a chain while it runs `stall` inside a Mutator.
class Holder {
 public:
  explicit Holder(const std::function<void()>& stall)
      : thread_([this, stall] {
          const Mutator mutator;
          const Link* chain = make_chain(7);
          id_.store(gettid());
          stall();
          intact_ = is_chain(chain, 7);
        }) {
    eventually([&] { return id_.load() != 0; });
  }

  [[nodiscard]] pid_t id() const { return id_.load(); }
  bool ends_intact() {
    thread_.join();
    return intact_;
  }

 private:
  std::atomic<pid_t> id_{0};
  bool intact_ = false;
  std::jthread thread_;
};

// While it lives, standard error goes to a file.
class CapturedErrors {
 public:
  CapturedErrors() { dup2(fileno(file_), STDERR_FILENO); }
  CapturedErrors(const CapturedErrors&) = delete;
  CapturedErrors& operator=(const CapturedErrors&) = delete;
  ~CapturedErrors() {
    dup2(before_, STDERR_FILENO);
    close(before_);
    std::fclose(file_);
  }

  [[nodiscard]] std::string text() const {
    std::array<char, 4096> bytes{};
    return pread(fileno(file_), bytes.data(), bytes.size() - 1, 0) > 0 ? bytes.data() : "";
  }

 private:
  int before_ = dup(STDERR_FILENO);
  std::FILE* file_ = std::tmpfile();
};

using Handler = void (*)(int);

Handler handler_of(int signal) {
  struct sigaction action {};
  sigaction(signal, nullptr, &action);
  return action.sa_handler;
}

std::atomic<int> host_signals{0};
void host_handler(int /*signal*/) { ++host_signals; }

void check_that_a_loop_is_preempted() {
  std::atomic<bool> done{false};
  std::atomic<bool> looping{false};
  Holder holder([&] {
    while (!done.load()) looping.store(true);
  });
  churn();
  // Until it is back in its loop, it is still stopped from the collection before.
  looping = false;
  eventually([&] { return looping.load(); });
  collect();
  const Blame blame = last_collection()->blame;
  done = true;
  CHECK(holder.ends_intact());
  CHECK(blame.preempted_threads == 1);
  CHECK(blame.late_thread == holder.id());
  CHECK(blame.late_by > 0ns);
}

// Gives what the log says of a thread that runs `prepare` and then sleeps through a collection's first second.
std::string complaint_about(const std::function<void()>& prepare) {
  const CapturedErrors errors;
  std::atomic<bool> prepared{false};
  Holder holder([&] {
    affinity::set_thread_name("slow (poke) S");
    prepare();
    prepared = true;
    eventually([&] { return !errors.text().empty(); });
  });
  eventually([&] { return prepared.load(); });
  collect();
  CHECK(holder.ends_intact());
  const CollectionRecord record = *last_collection();
  CHECK(record.blame.late_thread == holder.id());
  CHECK(record.blame.late_by >= 1s);
  CHECK(record.blame.preempted_threads == 0);
  const std::string thread = "thread " + std::to_string(holder.id());
  CHECK_THAT(server::describe(record), Catch::Matchers::ContainsSubstring(thread + " took"));
  CHECK_THAT(errors.text(), Catch::Matchers::ContainsSubstring(thread + " (slow (poke) S)"));
  return errors.text();
}

TEST_CASE("a tight loop is preempted, and blamed") {
  const Runtime runtime(small_heap);
  check_that_a_loop_is_preempted();
}

TEST_CASE("a huge copy of references is stopped halfway, and loses none") {
  const Runtime runtime(small_heap);
  constexpr std::size_t length = 1 << 19;
  std::atomic<bool> done{false};
  std::atomic<bool> copying{false};
  bool whole = true;
  Holder holder([&] {
    auto* from = make_array<Ref<Link>>(length);
    auto* to = make_array<Ref<Link>>(length);
    for (std::int64_t round = 1; !done.load(); ++round) {
      for (std::size_t index = 0; index < length; index += length / 64) (*from)[index] = make<Link>(nullptr, round);
      copying = true;
      copy(*from, 0, *to, 0, length);
      for (std::size_t index = 0; index < length; index += length / 64) {
        (*from)[index] = nullptr;
        whole &= (*to)[index]->number == round;
      }
    }
  });
  eventually([&] { return copying.load(); });
  for (int round = 0; round < 20; ++round) collect(0);
  done = true;
  CHECK(holder.ends_intact());
  CHECK(whole);
}

// ThreadSanitizer holds a signal back until the call that it interrupts has returned.
#if !HARROW_THREAD_SANITIZER
TEST_CASE("a huge copy of bytes is preempted, and its arrays stay put") {
  const Runtime runtime(small_heap);
  constexpr std::size_t length = 16 << 20;
  std::atomic<bool> copying{false};
  std::atomic<bool> done{false};
  bool whole = true;
  Holder holder([&] {
    keep_alive(make_array<char>(length));
    auto* from = make_array<char>(length);
    auto* to = make_array<char>(length);
    copying = true;
    for (char round = 0; !done.load(); round ^= 1) {
      (*from)[0] = (*from)[length - 1] = round;
      copy(*from, 0, *to, 0, length);
      whole &= (*to)[0] == round && (*to)[length - 1] == round;
    }
  });
  eventually([&] { return copying.load(); });
  collect(2, CollectionMode::aggressive);
  CHECK(last_collection()->blame.preempted_threads == 1);
  done = true;
  CHECK(holder.ends_intact());
  CHECK(whole);
}

TEST_CASE("waits on a mutex, a condition variable and a socket are preempted, and go on") {
  const Runtime runtime(small_heap);
  std::mutex held;
  std::mutex mutex;
  std::condition_variable changed;
  bool go = false;
  std::array<int, 2> sockets{};
  REQUIRE(socketpair(AF_UNIX, SOCK_STREAM, 0, sockets.data()) == 0);
  char received = 0;

  held.lock();
  Holder on_mutex([&] { const std::lock_guard lock(held); });
  Holder on_condition([&] {
    std::unique_lock lock(mutex);
    changed.wait(lock, [&] { return go; });
  });
  Holder on_socket([&] {
    auto* buffer = make_array<char>(1);
    if (recv(sockets[0], buffer->data(), 1, 0) == 1) received = (*buffer)[0];
  });
  for (const Holder* holder : {&on_mutex, &on_condition, &on_socket})
    CHECK(eventually([&] { return affinity::is_asleep(holder->id()); }));
  churn();
  churn();
  CHECK(last_collection()->blame.preempted_threads == 3);

  held.unlock();
  {
    const std::lock_guard lock(mutex);
    go = true;
  }
  changed.notify_one();
  CHECK(send(sockets[1], "x", 1, 0) == 1);
  for (Holder* holder : {&on_mutex, &on_condition, &on_socket}) CHECK(holder->ends_intact());
  CHECK(received == 'x');
  for (const int socket : sockets) close(socket);
}

TEST_CASE("poll sees EINTR outside Blocking") {
  const Runtime runtime(small_heap);
  std::atomic<int> error{0};
  Holder holder([&] { error = poll(nullptr, 0, 60'000) < 0 ? errno : -1; });
  eventually([&] { return collect(0), error.load() != 0; });
  CHECK(holder.ends_intact());
  CHECK(error == EINTR);
}

TEST_CASE("threads that are preempted inside malloc do not hang a collection") {
  const ScopedVariable force("HARROW_FORCE", "preempt,wake_workers");
  const Runtime runtime(small_heap);
  std::atomic<bool> done{false};
  // Another thread frees what this one allocates, so both take the same arena's lock.
  std::atomic<std::vector<char>*> passed{nullptr};
  Holder holder([&] {
    while (!done.load()) delete passed.exchange(new std::vector<char>(5000));
  });
  for (int round = 0; round < 100; ++round) {
    delete passed.exchange(nullptr);
    collect(round % 3);
  }
  done = true;
  CHECK(holder.ends_intact());
  delete passed.load();
}
#endif

TEST_CASE("no call inside Blocking sees EINTR, and errno outlasts Blocking") {
  const ScopedVariable force("HARROW_FORCE", "preempt,rescue");
  const Runtime runtime(small_heap);
  std::atomic<bool> done{false};
  std::atomic<int> calls{0};
  std::atomic<int> failures{0};
  const auto alternate = [&] {
    while (!done.load()) {
      for (const auto end = std::chrono::steady_clock::now() + calls % 50 * 1us;
           std::chrono::steady_clock::now() < end;) {
      }
      {
        const Blocking blocking;
        const timespec time{.tv_sec = 0, .tv_nsec = 20'000};
        failures += nanosleep(&time, nullptr) != 0;
        errno = EDOM;
      }
      failures += errno != EDOM;
      ++calls;
    }
  };
  Holder first(alternate);
  Holder second(alternate);
  int collections = 0;
  CHECK(eventually([&] { return collect(0), ++collections >= 300 && calls.load() >= 300; }));
  done = true;
  CHECK(first.ends_intact());
  CHECK(second.ends_intact());
  CHECK(failures == 0);
}

TEST_CASE("the signal can be chosen, and is given back") {
  const int signal = GENERATE(SIGUSR2, SIGRTMIN + 3);
  {
    const Runtime runtime({.heap_count = 2, .preempt_signal = signal});
    CHECK(handler_of(signal) != SIG_DFL);
    CHECK(handler_of(SIGURG) == SIG_DFL);
    check_that_a_loop_is_preempted();
  }
  CHECK(handler_of(signal) == SIG_DFL);
}

TEST_CASE("a host's handlers are left alone") {
  std::signal(SIGURG, host_handler);
  const Handler installed = handler_of(SIGURG);
  CHECK_THROWS_AS(Runtime({.preempt_signal = SIGURG}), SettingsError);
  {
    const Runtime runtime(small_heap);
    check_that_a_loop_is_preempted();
    CHECK(handler_of(SIGURG) == installed);
  }
  CHECK(std::signal(SIGURG, SIG_DFL) == installed);

  // One that replaces the collector's gets no signals from it, and outlasts it.
  {
    const Runtime runtime(small_heap);
    CHECK_THAT(complaint_about([] { std::signal(SIGURG, host_handler); }),
               Catch::Matchers::ContainsSubstring("replaced the handler"));
  }
  CHECK(std::signal(SIGURG, SIG_DFL) == installed);
  CHECK(host_signals == 0);
}

TEST_CASE("with the signal off, a collection waits for a safepoint") {
  const Runtime runtime({.heap_count = 2, .preempt_signal = 0});
  CHECK(handler_of(SIGURG) == SIG_DFL);
  std::atomic<bool> done{false};
  Holder polling([&] {
    while (!done.load()) safepoint();
  });
  churn();
  done = true;
  CHECK(polling.ends_intact());
  CHECK_THAT(complaint_about([] {}), Catch::Matchers::ContainsSubstring("preemption is off"));
}

TEST_CASE("the log names a thread that has signals blocked") {
  const Runtime runtime(small_heap);
  const std::string complaint = complaint_about([] {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, nullptr);
  });
  CHECK_THAT(complaint, Catch::Matchers::ContainsSubstring("signal blocked"));
}

TEST_CASE("a record's line names the starved CPU and the time lost to throttling") {
  CollectionRecord record;
  record.blame = {.rescues = 1, .starved_thread = 42, .starved_cpu = 3, .starved_for = 2ms, .throttled = 70ms};
  CHECK_THAT(server::describe(record), Catch::Matchers::ContainsSubstring(
                                           "thread 42 rescued after 2.00 ms without CPU 3; throttled for 70.00 ms"));
}

}  // namespace harrow::tests::threads::stopping
