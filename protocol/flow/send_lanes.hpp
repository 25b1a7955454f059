#pragma once

#include <map>
#include <optional>

#include "ferry/duration.hpp"
#include "protocol/flow/outgoing.hpp"
#include "protocol/wire.hpp"

namespace ferry::detail {

/// The sending side of one lane. It exists while it has messages or credit of its own.
struct SendLane : ListNode<SendLane>, ListNode<Outgoing> {
  explicit SendLane(LaneId its_id) noexcept : id(its_id) {}

  [[nodiscard]] bool has_call() const noexcept {
    return !queue.empty() && queue.front()->serial() <= last_call;
  }

  LaneId id;
  std::uint64_t last_call = 0;  ///< The serial number of its latest call.
  List<Outgoing> queue;
  List<Outgoing> streaming;  ///< Messages whose payloads go in chunks.
  std::size_t streamed_in_slice = 0;

  std::uint64_t bytes = 0;
  std::uint64_t announcements = 0;
  std::uint32_t request = 0;  ///< Not 0 once it has asked for credit.
  bool full = false;          ///< The peer has no bytes for it.
  bool used = false;          ///< Since the last look for idle lanes.
};

/// The sending side of flow control: a connection's lanes, whose turn it is, and their credit.
class SendLanes : Immovable {
 public:
  SendLanes(Wire& wire, const Agreement& agreement) noexcept
      : wire_(wire),
        bytes_(agreement.peer_share ? initial_credit : 0),
        has_lanes_(agreement.has_lanes()) {}

  [[nodiscard]] SendLane& get(LaneId id);
  [[nodiscard]] SendLane* find(LaneId id) noexcept;

  /// Call it when a message has left `lane`, which this may destroy.
  void tidy(SendLane& lane) noexcept;

  // A lane with a queue is ready, stalled on credit, or behind another lane or a fence.

  [[nodiscard]] SendLane* next_ready() const noexcept { return ready_.front(); }
  /// A lane that has just had its turn goes to the back, whatever its priority.
  void make_ready(SendLane& lane, bool had_turn = false) noexcept;
  void stall(SendLane& lane) noexcept { stalled_.push_back(lane); }
  void put_behind(SendLane& lane) noexcept { behind_.push_back(lane); }
  void retry_those_behind() noexcept { ready_.append(behind_); }
  [[nodiscard]] bool any_stalled() const noexcept { return !stalled_.empty(); }

  /// Whether a message of that lane with that serial number has to let another lane's go first.
  [[nodiscard]] bool is_behind_another(LaneId id, std::uint64_t serial,
                                       bool has_call) const noexcept;

  // Lanes with payloads in chunks take turns likewise.

  [[nodiscard]] SendLane* next_streaming() const noexcept { return streaming_.front(); }
  void make_streaming(SendLane& lane, bool had_turn = false) noexcept;

  // Credit. A null `lane` is one that does not exist.

  [[nodiscard]] bool has_bytes(std::uint64_t cost) const noexcept { return cost <= bytes_; }
  void spend_bytes(std::uint64_t cost) noexcept { bytes_ -= cost; }

  [[nodiscard]] std::optional<Payer> payer_of_bytes(const SendLane* lane,
                                                    std::uint64_t cost) const noexcept;
  [[nodiscard]] std::optional<Payer> payer_of_announcements(const SendLane& lane,
                                                            std::uint64_t count) const noexcept;
  void spend_bytes(SendLane* lane, Payer payer, std::uint64_t cost) noexcept;
  void spend_announcements(SendLane& lane, Payer payer, std::uint64_t count) noexcept;

  /// Whether no more bytes are coming for `lane`, so that it has to announce what it has.
  [[nodiscard]] bool is_full(const SendLane& lane) const noexcept {
    return peer_says(Credit::full) && (!has_lanes_ || lane.full);
  }
  [[nodiscard]] bool peer_says(std::uint32_t flag) const noexcept { return (flags_ & flag) != 0; }
  [[nodiscard]] std::uint64_t push_limit() const noexcept { return push_limit_; }

  /// Asks the peer for credit of the lane's own, unless it has already.
  void ask_for_credit(SendLane& lane);

  void on_credit(const Credit& credit, std::uint64_t push_limit) noexcept;
  void on_lane_credit(LaneId id, const LaneCredit& credit) noexcept;

  /// Gives back credit that has gone unused for a while, so that the peer can give it to others.
  /// `sent` counts the connection's messages.
  void return_idle_credit(TimePoint now, std::uint64_t sent);
  [[nodiscard]] TimePoint deadline() const noexcept { return next_look_; }

 private:
  void release(SendLane& lane);

  Wire& wire_;
  std::uint64_t bytes_;
  std::uint64_t announcements_ = initial_announcements;
  std::uint64_t push_limit_ = 0;
  std::uint32_t flags_ = 0;
  bool has_lanes_;

  std::map<LaneId, SendLane> lanes_;
  List<SendLane> ready_;
  List<SendLane> stalled_;
  List<SendLane> behind_;
  List<SendLane, Outgoing> streaming_;

  std::uint32_t last_request_ = 0;
  std::size_t asking_ = 0;  ///< Of the lanes of which there can be any number.
  bool has_surplus_ = false;
  bool has_idle_lanes_ = false;
  std::uint64_t sent_at_last_look_ = 0;
  TimePoint next_look_ = TimePoint::max();
};

}  // namespace ferry::detail
