#pragma once

#include <atomic>
#include <memory>
#include <string>

#include "core/diagnostics/error.hpp"
#include "services/cluster/directory/directory.hpp"

// What the two back ends, embedded and etcd, have in common.

namespace ferry::detail::directory {

using Entry = Directory::Entry;
using LeaseId = Directory::LeaseId;
using Revision = Directory::Revision;

/// One call of `Directory`, with the fields that it uses. The numbers are in the embedded format.
struct Request {
  enum class Kind : std::uint8_t { grant = 1, renew, revoke, create, update, remove, get };

  /// If one of these is made twice, the second answer says nothing about the first attempt.
  [[nodiscard]] bool is_conditional() const noexcept {
    return kind == Kind::update || kind == Kind::remove;
  }

  Kind kind{};
  std::string key = {};
  std::string value = {};
  LeaseId lease = 0;
  Revision created = 0;
  Nanoseconds time_to_live{};
};

struct Reply {
  Directory::Lease lease = {};
  Entry entry = {};
  bool changed = false;
};

/// Whether a request is within the limits of `Directory`.
Result<void> check_limits(const Request& request);

Error lease_ended_error(LeaseId lease);
Error no_such_key_error(std::string_view key);

/// The pauses between attempts to reach a directory. They grow to 200 ms, and are random so that
/// members do not all come back at once.
class BackOff {
 public:
  Nanoseconds next();
  void reset() noexcept { limit_ = shortest; }

  static constexpr std::chrono::milliseconds longest{200};

 private:
  static constexpr std::chrono::milliseconds shortest{10};
  Nanoseconds limit_ = shortest;
};

template <class T>
struct CancelIfPending : Immovable {
  explicit CancelIfPending(Future<T>& awaited) noexcept : future(awaited) {}
  ~CancelIfPending() {
    if (!future.valid()) return;
    future.cancel();
    std::move(future).then(&drop).detach();
  }
  static void drop(const Result<T>& /*outcome*/) noexcept {}

  Future<T>& future;
};

/// Awaits `future`. If the awaiting task is destroyed first, it cancels the future, where a plain
/// `co_await` would let the work go on and log its failure.
template <class T>
Task<Result<T>> await_or_cancel(Future<T> future) {
  const CancelIfPending<T> guard(future);
  co_return co_await future;
}

/// Calls are for the worker's thread unless they say otherwise. A back end is kept alive by its own
/// tasks until `stop`, or until the worker closes.
class Backend : Immovable {
 public:
  explicit Backend(Loop& loop) noexcept : loop_(loop) {}
  virtual ~Backend() = default;

  /// Reaches the directory once. Gives `Directory::local_host`.
  virtual Task<Result<std::string>> open() = 0;

  /// Waits for as long as the directory cannot be reached. The caller sets the timeout.
  virtual Task<Result<Reply>> call(Request request) = 0;

  /// No call is pending, and only `watch` may still follow. It runs no user code.
  virtual void stop() = 0;

  [[nodiscard]] virtual bool is_disconnected() const noexcept { return false; }

  void watch(Directory::Watcher watcher) {
    watcher_ = std::move(watcher);
    start_watching();
  }

  /// Any thread. The watcher is not called again.
  void mute() noexcept { muted_ = true; }
  /// From the ready queue, after `mute`.
  void drop_watcher() { watcher_ = {}; }

  /// Any thread.
  [[nodiscard]] Loop& loop() const noexcept { return *loop_; }

  /// Why the directory could not be reached at the last attempt. Empty if it could.
  [[nodiscard]] const std::string& last_failure() const noexcept { return last_failure_; }

  // These call the watcher, so they are for the ready queue.
  void report_snapshot(const Directory::Snapshot& all) { report(watcher_.on_snapshot, all); }
  void report_put(const Entry& entry) { report(watcher_.on_put, entry); }
  void report_removal(const std::string& key) { report(watcher_.on_remove, key); }

 protected:
  virtual void start_watching() = 0;

  std::string last_failure_;

 private:
  template <class F, class T>
  void report(const F& callback, const T& news) {
    if (muted_ || !callback) return;
    const auto called = guarded("a watcher of the directory", [&] { callback(news); });
    if (!called) loop_->warn(called.error().message());
  }

  Ref<Loop> loop_;
  Directory::Watcher watcher_;
  std::atomic<bool> muted_{false};
};

}  // namespace ferry::detail::directory
