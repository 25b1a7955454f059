#pragma once

#include <memory>
#include <optional>
#include <string>

#include "core/runtime/loop.hpp"
#include "ferry/task.hpp"
#include "services/cluster/directory/etcd/failure.hpp"
#include "services/cluster/directory/etcd/target.hpp"

// HTTP requests by libcurl. It runs on a thread of its own, because it reads certificates from disk
// and checks them. Everything here is for the loop's thread.

namespace ferry::detail::directory {

class HttpThread;
struct HttpExchange;

/// A response that is arriving. Destroying it ends the request.
class HttpResponse {
 public:
  HttpResponse(HttpThread& thread, std::shared_ptr<HttpExchange> exchange) noexcept
      : thread_(thread), exchange_(std::move(exchange)) {}
  HttpResponse(const HttpResponse&) = delete;
  HttpResponse& operator=(const HttpResponse&) = delete;
  ~HttpResponse();

  /// These fail with `timed_out` once nothing has arrived for `silence`. The request then goes on.
  Task<Result<std::string, Failure>> whole_body(Nanoseconds silence);
  Task<Result<std::string, Failure>> next_line(Nanoseconds silence);

  /// This side's IP address, once the response has ended.
  [[nodiscard]] std::string local_host() const;

 private:
  /// Moves more bytes to `unread_`. False at the end of the response.
  Task<Result<bool, Failure>> read_more(Nanoseconds silence);

  HttpThread& thread_;
  std::shared_ptr<HttpExchange> exchange_;
  std::string unread_;
};

class HttpClient {
 public:
  /// `target` must outlive the client, and the client its responses.
  static Result<HttpClient> start(Loop& loop, const EtcdTarget& target);

  /// `token` is for the header Authorization, and may be empty.
  [[nodiscard]] HttpResponse post(std::string url, std::string body, std::string token) const;

 private:
  std::shared_ptr<HttpThread> thread_;
};

}  // namespace ferry::detail::directory
