#pragma once

#include <unordered_map>
#include <unordered_set>

#include "actors/endpoint/active/fetcher.hpp"

namespace ferry::detail {

/// One peer's actor traffic that could not be handed over as it arrived, with a lane for each
/// receiving actor. Lanes take turns. None passes an earlier message of lane 0, which carries what
/// concerns the whole node.
class ActorLanes : Immovable {
 public:
  ActorLanes(EndpointState& endpoint, Mailbox& mailbox, Fetcher& fetcher,
             HandlerRunner& runner) noexcept
      : endpoint_(endpoint), mailbox_(mailbox), fetcher_(fetcher), runner_(runner) {}

  void enqueue(Arrival& arrival) noexcept;
  void on_fetched(HandlerLane& lane) noexcept { ready_.push_back(lane); }

  /// Has the lanes that wait try again. False if there is none.
  bool retry() noexcept;

  /// Hands over a turn's worth of messages. True if more are ready.
  bool serve() noexcept;

  /// Call it for each part of an actor message as it is handed over.
  void note_part(Tag id);

  [[nodiscard]] bool empty() const noexcept {
    return ready_.empty() && waiting_.empty() && fetching_.empty();
  }

 private:
  using Step = HandlerLane::Step;

  Step step(HandlerLane& lane) noexcept;
  [[nodiscard]] bool has_room_for(const HandlerLane& lane, const Arrival& arrival) const noexcept;

  EndpointState& endpoint_;
  Mailbox& mailbox_;
  Fetcher& fetcher_;
  HandlerRunner& runner_;

  std::unordered_map<LaneId, HandlerLane> lanes_;
  /// Each lane is in one of these.
  List<HandlerLane> ready_;
  List<HandlerLane> waiting_;                  ///< For room, or for lane 0.
  List<HandlerLane> fetching_;                 ///< For a payload.
  std::unordered_set<LaneId> in_mid_message_;  ///< Their last part was an attachment.
};

}  // namespace ferry::detail
