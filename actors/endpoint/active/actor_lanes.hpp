#pragma once

#include <unordered_map>
#include <unordered_set>

#include "actors/endpoint/active/fetcher.hpp"

namespace ferry::detail {

/// Queues one peer's actor messages that could not be handled on arrival, in one lane for each
/// receiving actor. Lanes take turns. Lane 0 carries the messages that concern the whole node, and
/// no lane overtakes an earlier message of lane 0.
class ActorLanes : Immovable {
 public:
  ActorLanes(EndpointState& endpoint, Mailbox& mailbox, Fetcher& fetcher,
             HandlerRunner& runner) noexcept
      : endpoint_(endpoint), mailbox_(mailbox), fetcher_(fetcher), runner_(runner) {}

  void enqueue(Arrival& arrival) noexcept;
  void on_fetched(HandlerLane& lane) noexcept { ready_.push_back(lane); }

  /// Makes the blocked lanes ready again. Returns false if no lane was blocked.
  bool retry() noexcept;

  /// Passes one turn's share of messages to their handlers. Returns true if more are ready.
  bool serve() noexcept;

  /// Call it for each part of an actor message as the part goes to its handler.
  void note_part(Tag id);

  [[nodiscard]] bool empty() const noexcept {
    return ready_.empty() && waiting_.empty() && fetching_.empty();
  }

 private:
  using Step = HandlerLane::Step;

  Step step(HandlerLane& lane) noexcept;
  void start_fetch(HandlerLane& lane, const HandlerTable::Entry& entry) noexcept;
  void finish_fetch(HandlerLane& lane) noexcept;
  bool is_behind_gap(HandlerLane& lane, const Arrival& next) const noexcept;
  [[nodiscard]] bool has_room_for(const HandlerLane& lane, const Arrival& arrival) const noexcept;

  EndpointState& endpoint_;
  Mailbox& mailbox_;
  Fetcher& fetcher_;
  HandlerRunner& runner_;

  std::unordered_map<LaneId, HandlerLane> lanes_;
  /// Each lane is in exactly one of these three lists.
  List<HandlerLane> ready_;
  List<HandlerLane> waiting_;                  ///< Blocked by the budget, or by lane 0.
  List<HandlerLane> fetching_;                 ///< Waiting for a payload to arrive.
  std::unordered_set<LaneId> in_mid_message_;  ///< Lanes whose last part was an attachment.
};

}  // namespace ferry::detail
