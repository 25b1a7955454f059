#pragma once

#include <deque>
#include <memory>

#include "core/runtime/pending.hpp"
#include "ferry/endpoint.hpp"
#include "ferry/task.hpp"
#include "services/cluster/directory/embedded/format.hpp"

namespace ferry::detail::directory {

/// Carries records over an endpoint, for the worker's thread. They go as small messages, one at a
/// time, so they pass whatever limits the two contexts have set.
class RecordConnection final : public std::enable_shared_from_this<RecordConnection>, Immovable {
 public:
  /// The continuation of a connect or an accept.
  static Result<std::shared_ptr<RecordConnection>> over(Result<Endpoint> endpoint) {
    if (!endpoint) return endpoint.error();
    return std::make_shared<RecordConnection>(std::move(*endpoint));
  }

  explicit RecordConnection(Endpoint endpoint) noexcept;
  ~RecordConnection() { abort(); }

  /// The caller bounds `backlog`. A failure ends the connection, and `receive` reports that.
  void send(const Bytes& records);
  void send(const Record& record);

  /// The memory of what has not been sent yet.
  [[nodiscard]] std::size_t backlog() const noexcept { return backlog_; }

  /// Done when `backlog` is 0, or the connection has ended.
  Future<void> drained(Executor& executor);

  /// The next record. One task at a time may call it.
  Task<Result<Record>> receive();

  void abort();

  [[nodiscard]] const Endpoint& endpoint() const noexcept { return endpoint_; }

 private:
  void send_queued();
  void on_sent(bool succeeded);

  Endpoint endpoint_;
  RecordReader reader_;
  Buffer piece_;
  std::deque<Bytes> queue_;
  std::size_t backlog_ = 0;
  bool aborted_ = false;
  List<Pending<void>> drain_waiters_;
};

}  // namespace ferry::detail::directory
