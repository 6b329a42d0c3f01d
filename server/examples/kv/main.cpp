// harrow-kv: a key-value server whose threads share one collected structure. This file starts and stops it.
#include <pthread.h>
#include <unistd.h>

#include <CLI/CLI.hpp>
#include <atomic>
#include <chrono>
#include <csignal>
#include <cstdio>
#include <harrow/harrow.hpp>
#include <stdexcept>
#include <thread>

#include "server/examples/kv/service.hpp"
#include "server/examples/kv/store.hpp"
#include "server/examples/kv/summary.hpp"

namespace harrow::kv {
namespace {

// Threads inherit the mask, so this comes before any is started.
sigset_t block_stop_signals() {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGINT);
  sigaddset(&signals, SIGTERM);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  return signals;
}

void serve(int port, int threads) {
  const sigset_t stop_signals = block_stop_signals();
  const auto start = std::chrono::steady_clock::now();
  Runtime runtime;
  Store store;
  Service service(store, threads);
  port = service.open(port);

  std::atomic<bool> failed = false;
  std::thread listener([&] {
    failed = !service.listen_after_bind();
    if (failed) kill(getpid(), SIGTERM);
  });
  // stop() does nothing to a server that is not running yet.
  while (!service.is_running() && !failed) std::this_thread::yield();
  std::printf("listening on http://%s:%d\n", Service::host, port);
  std::fflush(stdout);

  int received = 0;
  sigwait(&stop_signals, &received);
  service.stop();
  listener.join();
  print_summary(std::chrono::steady_clock::now() - start);
  if (failed) throw std::runtime_error("cannot accept connections");
}

std::string routes() {
  return "PUT /kv/KEY stores the body: 201 if the key is new, else 204; 507 if the heap is full.\n"
         "GET /kv/KEY returns it and DELETE /kv/KEY removes it: 404 if there is none.\n"
         "A key is percent-encoded, and at most " +
         std::to_string(Store::max_key_bytes) + " bytes; a value is at most " +
         std::to_string(Service::max_value_bytes) +
         " bytes.\nHARROW_* variables configure the collector. SIGINT or SIGTERM stops the server.";
}

}  // namespace
}  // namespace harrow::kv

int main(int argc, char** argv) try {
  int port = 8080;
  int threads = 256;
  CLI::App app{"A key-value server on 127.0.0.1, kept in Harrow's heap."};
  app.footer(harrow::kv::routes());
  app.option_defaults()->always_capture_default();
  app.add_option("--port", port, "The port; 0 takes a free one")->check(CLI::Range(0, 65535));
  app.add_option("--threads", threads, "Connections served at once")->check(CLI::Range(1, 1000));
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : 2;
  }
  harrow::kv::serve(port, threads);
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "harrow-kv: %s\n", error.what());
  return 1;
}
