#pragma once

#include <set>
#include <unordered_map>

#include "core/runtime/waits.hpp"

namespace ferry::detail {

class Call;
class EndpointState;

/// One peer's calls whose handlers stop when the caller no longer waits.
class CancellableCalls : Immovable {
 public:
  explicit CancellableCalls(EndpointState& endpoint) noexcept : endpoint_(endpoint) {}

  /// `task` is the handler's, and calls `remove` as its last step.
  void add(Call& call, Future<void> task);
  void remove(Call& call) noexcept;

  /// These take effect from the ready queue, so they may be called from inside the session.
  void on_given_up(std::uint64_t number, Errc reason);
  void cancel_all(Errc reason);

  /// Whether a call that has not started yet should be skipped.
  [[nodiscard]] bool was_given_up(std::uint64_t number) const noexcept {
    return connection_ended_ || (!given_up_early_.empty() && given_up_early_.contains(number));
  }

  /// No call waits for its handler.
  void on_queues_empty() noexcept {
    if (!given_up_early_.empty()) given_up_early_.clear();
  }

 private:
  struct Running final : Timer {
    void expire() noexcept override;

    CancellableCalls* owner = nullptr;
    Call* call = nullptr;
    Future<void> task;
    bool cancelling = false;
  };

  void cancel_soon(Running& running, Errc reason);

  EndpointState& endpoint_;
  std::unordered_map<std::uint64_t, Running> running_;
  /// Calls that may still be in the handlers' queues. A notice cannot be told from one for a call
  /// that has ended, so only the latest are kept.
  std::set<std::uint64_t> given_up_early_;
  bool connection_ended_ = false;
};

}  // namespace ferry::detail
