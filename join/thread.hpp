// The collector's own threads.
#pragma once

#include <pthread.h>

#include <functional>
#include <memory>
#include <string>

namespace harrow::join {

// A named thread that takes none of the host's signals. Destroying it waits for its body to return.
class Thread {
 public:
  // Null if the system refuses. A body that runs no code of the host's needs only a small stack.
  static std::unique_ptr<Thread> start(std::string name, std::function<void()> body, bool small_stack = true);

  Thread(const Thread&) = delete;
  Thread& operator=(const Thread&) = delete;
  ~Thread();

  // For the child of a fork, where the thread does not exist.
  void forget() noexcept { running_ = false; }

 private:
  Thread() = default;

  std::string name_;
  std::function<void()> body_;
  pthread_t handle_{};
  bool running_ = false;
};

}  // namespace harrow::join
