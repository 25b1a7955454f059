#pragma once

#include <list>

#include "actors/endpoint/active/handler_runner.hpp"
#include "core/runtime/waits.hpp"
#include "protocol/flow/credit_issuer.hpp"
#include "protocol/mailbox/handler_queue.hpp"

// The queues in which active messages wait for their handlers.

namespace ferry::detail {

class Dispatcher;
struct HandlerLane;

/// An active message whose payload is being fetched for its handler.
struct Fetch final : Watch {
  ~Fetch() override { unwatch(); }
  void run() noexcept override;

  Dispatcher* owner = nullptr;
  HandlerLane* lane = nullptr;
  Tag id;
  std::uint64_t order = 0;
  std::shared_ptr<Handler> handler;
  std::shared_ptr<Call> call;
  Future<ActiveMessage> message;
  HandlerLimits::Payload payload;  ///< What an application handler's message counts in the limits.
  Charge charge;                   ///< What an actor message is charged to the budgets.
};

/// The messages of one lane that have arrived and have not reached their handler.
struct HandlerLane : ListNode<HandlerLane> {
  /// The result of trying to advance the lane's first message: progress was made, there is nothing
  /// to do yet, or a limit blocks it.
  enum class Step : std::uint8_t { made, idle, at_limit };

  /// The most concurrent fetches in an ordered lane. Two keep the link busy while a handler runs.
  static constexpr std::size_t most_fetches = 2;

  explicit HandlerLane(LaneId its_id) noexcept : id(its_id) {}

  [[nodiscard]] bool empty() const noexcept {
    return queue.empty() && fetches.empty() && passed_over.empty();
  }

  /// The arrival number of the lane's first message. The lane must not be empty.
  [[nodiscard]] std::uint64_t order() noexcept {
    return fetches.empty() ? queue.front()->envelope.order : fetches.front().order;
  }

  [[nodiscard]] bool first_is_fetched() const noexcept {
    return !fetches.empty() && fetches.front().message.ready();
  }

  LaneId id;
  std::uint64_t last_call = 0;  ///< The arrival number of the lane's latest call.
  std::list<Fetch> fetches;     ///< These messages come before those in `queue`.
  HandlerQueue queue;
  HandlerQueue passed_over;  ///< In an unordered lane, the messages that wait for room.

  /// In an actor lane, the arrival numbers of the queued messages whose payload had yet to come.
  /// Such a message vanishes from `queue` if the connection ends first.
  std::list<std::uint64_t> incomplete;
  bool has_gap = false;  ///< In an actor lane: a message was lost with the connection.
};

}  // namespace ferry::detail
