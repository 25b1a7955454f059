#pragma once

#include <list>

#include "actors/endpoint/active/handler_runner.hpp"
#include "core/runtime/waits.hpp"
#include "protocol/flow/credit_issuer.hpp"
#include "protocol/mailbox/handler_queue.hpp"

namespace ferry::detail {

class Dispatcher;
struct HandlerLane;

/// A message whose handler waits for its payload.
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
  HandlerLimits::Payload payload;  ///< For the application's handlers.
  Charge charge;                   ///< For actors.
};

/// The messages of one lane that have arrived and have not reached their handler.
struct HandlerLane : ListNode<HandlerLane> {
  /// How an attempt to move its first message on has ended.
  enum class Step : std::uint8_t { made, idle, at_limit };

  /// For a lane that keeps order: enough that the link does not idle while a handler runs.
  static constexpr std::size_t most_fetches = 2;

  explicit HandlerLane(LaneId its_id) noexcept : id(its_id) {}

  [[nodiscard]] bool empty() const noexcept {
    return queue.empty() && fetches.empty() && passed_over.empty();
  }

  /// The place of its first message among all arrivals. It must not be empty.
  [[nodiscard]] std::uint64_t order() noexcept {
    return fetches.empty() ? queue.front()->envelope.order : fetches.front().order;
  }

  [[nodiscard]] bool first_is_fetched() const noexcept {
    return !fetches.empty() && fetches.front().message.ready();
  }

  LaneId id;
  std::uint64_t last_call = 0;  ///< The place of its latest call among all arrivals.
  std::list<Fetch> fetches;     ///< Ahead of the queue.
  HandlerQueue queue;
  HandlerQueue passed_over;  ///< If it is unordered: those that wait for room.
};

}  // namespace ferry::detail
