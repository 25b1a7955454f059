#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "ferry/config.hpp"
#include "ferry/description.hpp"
#include "ferry/result.hpp"
#include "ferry/worker.hpp"

namespace ferry {

namespace detail {
class ContextState;
}

/// The root of everything else. Contexts share no state. Calls work from any thread.
class Context {
 public:
  static Result<Context> create(const Config& config = {});

  Context(Context&&) noexcept = default;
  Context& operator=(Context other) noexcept {
    state_.swap(other.state_);
    return *this;
  }

  /// Calls `shutdown`, and logs its failure.
  ~Context();

  /// A worker on a thread of its own.
  Result<Worker> spawn_worker() const;

  /// A worker on the calling thread. It runs only inside `wait`, `block_on` and `progress`.
  Result<Worker> local_worker() const;

  /// Closes every worker as `Worker::close` does, and waits for that. It gives up with `timed_out`
  /// two seconds after `close_timeout`, which happens if user code is blocking a worker's thread.
  /// Called from a task, a handler or a callback, it does not wait. Handles and buffers may outlive
  /// the context.
  Result<void> shutdown() &&;

  /// Like `shutdown`, and on success it consumes the context too. If the application still has a
  /// listener or an endpoint open, it is `refused`: the error names them, and nothing changes.
  Result<void> checked_shutdown();

  /// The tree of workers, listeners, pinned actors and endpoints, with what each waits for, as text
  /// for people. It blocks for up to `patience`, and names the workers that did not answer.
  [[nodiscard]] std::string dump(Duration patience = std::chrono::seconds(1)) const;

  [[nodiscard]] ContextInfo describe() const;
  [[nodiscard]] std::vector<Setting> settings() const;

  /// Every transport of this build, the preferred one first.
  [[nodiscard]] std::vector<TransportInfo> transports() const;

 private:
  friend detail::Access;
  explicit Context(std::shared_ptr<detail::ContextState> state) noexcept
      : state_(std::move(state)) {}

  std::shared_ptr<detail::ContextState> state_;
};

}  // namespace ferry
