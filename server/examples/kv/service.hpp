// The store over HTTP: PUT, GET and DELETE on /kv/KEY.
#pragma once

#include <httplib.h>

#include <cstddef>

#include "server/examples/kv/store.hpp"

namespace harrow::kv {

class Service : public httplib::Server {
 public:
  static constexpr const char* host = "127.0.0.1";
  static constexpr std::size_t max_value_bytes = 1 << 20;

  Service(Store& store, int threads);

  // Returns the port, which the kernel chooses if it is given as 0. Throws std::system_error.
  int open(int port);
};

}  // namespace harrow::kv
