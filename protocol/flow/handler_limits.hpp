#pragma once

#include <array>
#include <map>

#include "protocol/flow/budget.hpp"
#include "protocol/mailbox/lane.hpp"

namespace ferry::detail {

/// Bounds what one peer's handlers hold: how many run, their payloads, and their unsent replies.
///
/// A handler may be waiting for a call that only a deeper handler can answer. So a deeper message
/// gets past a limit that shallower ones have reached, and the deepest can always start.
class HandlerLimits : Immovable {
 public:
  /// A payload, from when it is fetched until its handler has ended.
  struct Payload {
    LaneId lane;
    std::uint64_t cost = 0;
    bool overdrawn = false;
  };

  HandlerLimits(WorkerBudgets& budgets, std::uint64_t concurrency, bool has_share,
                SessionHost& host) noexcept;

  /// Whether unsent replies fill the limit, so that no handler starts until some have been sent.
  [[nodiscard]] bool waits_for_replies(LaneId lane) const noexcept {
    return replies_ > 0 && replies_fill_limit(lane);
  }

  [[nodiscard]] bool is_below_concurrency(LaneId lane) const noexcept {
    return tasks_[index_of(lane)] < concurrency_;
  }
  /// Whether a handler may start all the same, because those that run may be waiting for it.
  [[nodiscard]] bool is_deep_enough(LaneId lane) const noexcept;
  [[nodiscard]] bool has_tasks(LaneId lane) const noexcept { return use_of(lane).tasks > 0; }

  /// Nothing if there is no room for it.
  [[nodiscard]] std::optional<Payload> find_room(LaneId lane, std::uint64_t size) const noexcept;
  [[nodiscard]] static Payload past_the_limit(LaneId lane, std::uint64_t size) noexcept {
    return {lane, cost_of(size), true};
  }
  void hold(const Payload& payload);
  void release(const Payload& payload) noexcept;

  void on_task_started(LaneId lane);
  void on_task_ended(LaneId lane) noexcept;
  void on_reply_queued(std::uint64_t size) noexcept;
  void on_reply_left(std::uint64_t size) noexcept;

  [[nodiscard]] std::uint64_t tasks() const noexcept { return tasks_[0] + tasks_[1] + tasks_[2]; }
  [[nodiscard]] std::uint64_t unfinished() const noexcept { return tasks() + replies_; }
  [[nodiscard]] std::uint64_t bytes_held() const noexcept { return account_.held(); }

  /// While `waits`, a turn is requested when another peer's handlers have made room.
  void wait_for_room(bool waits) noexcept { waits ? account_.wait_for_room() : account_.unlink(); }
  void close() noexcept { account_.close(); }

 private:
  struct Use {
    std::uint64_t tasks = 0;
    std::uint64_t overdrawn = 0;
  };

  static std::size_t index_of(LaneId lane) noexcept {
    return static_cast<std::size_t>(lane.kind()) - static_cast<std::size_t>(LaneId::Kind::ordered);
  }
  [[nodiscard]] Use use_of(LaneId lane) const noexcept;
  [[nodiscard]] bool replies_fill_limit(LaneId lane) const noexcept;

  Account account_;
  std::uint64_t concurrency_;
  std::uint64_t most_bytes_;
  std::array<std::uint64_t, 3> tasks_{};  ///< For each `Delivery`.
  std::map<LaneId, Use> lanes_;
  std::uint64_t overdrawn_ = 0;
  std::uint64_t replies_ = 0;
  std::uint64_t reply_bytes_ = 0;
};

}  // namespace ferry::detail
