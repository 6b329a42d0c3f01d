// The routes, their limits, and the tuning of the HTTP server.
#include "server/examples/kv/service.hpp"

#include <sys/socket.h>

#include <cerrno>
#include <cstdint>
#include <string>
#include <string_view>
#include <system_error>

#include "harrow/events.hpp"

namespace harrow::kv {
namespace {

using httplib::Request;
using httplib::Response;

constexpr std::string_view prefix = "/kv/";
constexpr const char* metrics_path = "/metrics";

// The library has already undone the percent-encoding.
std::string_view key_of(const Request& request) { return std::string_view(request.path).substr(prefix.size()); }

bool has_body(const Request& request) {
  return request.has_header("Transfer-Encoding") || request.get_header_value<std::uint64_t>("Content-Length") > 0;
}

void answer(Response& response, int status, const std::string& message) {
  response.status = status;
  response.set_content(message + '\n', "text/plain");
}

// Answers and hangs up, since a body that is left unread would be taken for the next request.
// The library closes a connection when a content provider returns false.
void refuse(Response& response, int status, const std::string& message) {
  response.status = status;
  response.set_header("Connection", "close");
  response.set_content_provider(message.size() + 1, "text/plain",
                                [line = message + '\n'](std::size_t, std::size_t, httplib::DataSink& sink) {
                                  sink.write(line.data(), line.size());
                                  return false;
                                });
}

void refuse_long_value(Response& response) {
  refuse(response, 413, "a value is at most " + std::to_string(Service::max_value_bytes) + " bytes");
}

// Refuses whatever the head of a request already rules out, before any of its body is read.
bool admit(const Request& request, Response& response) {
  // Values are served whole. The library would apply a range to any answer, errors included.
  const_cast<Request&>(request).ranges.clear();
  const std::string& method = request.method;
  if (request.path == metrics_path) {
    if ((method == "GET" || method == "HEAD") && !has_body(request)) return true;
    response.set_header("Allow", "GET, HEAD");
    refuse(response, 405, "use GET, with no body");
  } else if (!request.path.starts_with(prefix)) {
    refuse(response, 404, "the only paths are /kv/KEY and /metrics");
  } else if (method != "GET" && method != "HEAD" && method != "PUT" && method != "DELETE") {
    response.set_header("Allow", "GET, HEAD, PUT, DELETE");
    refuse(response, 405, "use PUT, GET or DELETE");
  } else if (key_of(request).empty()) {
    refuse(response, 400, "the key is empty");
  } else if (key_of(request).size() > Store::max_key_bytes) {
    refuse(response, 414, "a key is at most " + std::to_string(Store::max_key_bytes) + " bytes");
  } else if (request.get_header_value("Content-Length").find_first_not_of("0123456789") != std::string::npos) {
    refuse(response, 400, "Content-Length is not a number");
  } else if (method != "PUT" && has_body(request)) {
    refuse(response, 400, "only PUT takes a body");
  } else if (request.get_header_value<std::uint64_t>("Content-Length") > Service::max_value_bytes) {
    refuse_long_value(response);
  } else if (request.is_multipart_form_data()) {
    refuse(response, 415, "send the value as the whole body, not as a multipart form");
  } else {
    return true;
  }
  return false;
}

void put_value(Store& store, const Request& request, Response& response, const httplib::ContentReader& read_body) {
  // A chunked or compressed body shows its size only as it arrives.
  std::string value;
  const auto append = [&value](const char* bytes, std::size_t count) {
    return value.append(bytes, count).size() <= Service::max_value_bytes;
  };
  if (has_body(request) && !read_body(append)) {
    if (value.size() > Service::max_value_bytes) return refuse_long_value(response);
    return refuse(response, 400, "the body is incomplete or badly encoded");
  }
  try {
    response.status = store.put(key_of(request), value) ? 201 : 204;
  } catch (const OutOfMemory&) {
    answer(response, 507, "the heap is full; delete some keys");
  }
}

void get_value(const Store& store, const Request& request, Response& response) {
  const std::optional<std::string> value = store.get(key_of(request));
  if (!value) return answer(response, 404, "no such key");
  response.set_content(*value, "application/octet-stream");
}

void delete_value(Store& store, const Request& request, Response& response) {
  if (!store.erase(key_of(request))) return answer(response, 404, "no such key");
  response.status = 204;
}

}  // namespace

Service::Service(Store& store, int threads) {
  // A connection holds a thread while it is open. These limits give waiting connections their turn, and bound
  // how long an idle one delays the exit.
  new_task_queue = [threads] { return new httplib::ThreadPool(threads); };
  set_keep_alive_max_count(256);
  set_keep_alive_timeout(2);
  // Head and body are separate writes, which Nagle's algorithm would hold 40 ms apart.
  set_tcp_nodelay(true);
  // The default, SO_REUSEPORT, would let a second server take half of this one's connections.
  set_socket_options([](socket_t socket) {
    const int on = 1;
    setsockopt(socket, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
  });

  set_default_headers({{"Accept-Ranges", "none"}});
  set_expect_100_continue_handler(
      [](const Request& request, Response& response) { return admit(request, response) ? 100 : response.status; });
  set_pre_routing_handler([](const Request& request, Response& response) {
    return admit(request, response) ? HandlerResponse::Unhandled : HandlerResponse::Handled;
  });

  Get(metrics_path, [](const Request&, Response& response) {
    response.set_content(open_metrics(), "application/openmetrics-text; version=1.0.0; charset=utf-8");
  });
  const std::string any_path = R"([\s\S]*)";  // A dot would not match a key with a line break in it.
  Put(any_path, [&store](const Request& request, Response& response, const httplib::ContentReader& read_body) {
    put_value(store, request, response, read_body);
  });
  Get(any_path, [&store](const Request& request, Response& response) { get_value(store, request, response); });
  Delete(any_path, [&store](const Request& request, Response& response) { delete_value(store, request, response); });
}

int Service::open(int port) {
  int bound = port;
  if (port == 0) bound = bind_to_any_port(host);
  else if (!bind_to_port(host, port)) bound = -1;
  // The library's backlog of five drops connections that arrive together.
  if (bound < 0 || ::listen(svr_sock_, SOMAXCONN) != 0) {
    const int cause = errno;
    throw std::system_error(cause, std::generic_category(),
                            "cannot listen on " + std::string(host) + ':' + std::to_string(port));
  }
  return bound;
}

}  // namespace harrow::kv
