#pragma once

#include <unordered_map>

#include "protocol/flow/budget.hpp"
#include "protocol/mailbox/lane.hpp"

namespace ferry::detail {

class Charge;

/// The receiving side of flow control: counts what is held for a peer, and decides when the peer
/// gets credit, and how much.
///
/// All lanes draw on the connection's credit. When that has run out because some lane is not being
/// consumed, the peer asks for credit for each other lane, which comes from a reserve.
class CreditIssuer : Immovable {
 public:
  CreditIssuer(WorkerBudgets& budgets, SessionHost& host, const Agreement& agreement) noexcept;

  [[nodiscard]] bool has_granted(std::uint64_t cost) const noexcept {
    return cost <= bytes_.granted();
  }

  /// Only if `has_granted`.
  void spend_granted(std::uint64_t cost) noexcept { static_cast<void>(bytes_.spend(cost)); }

  /// The peer has used credit. False if it did not have that much.
  [[nodiscard]] bool spend_bytes(std::uint64_t cost) noexcept { return bytes_.spend(cost); }
  [[nodiscard]] bool spend_bytes(LaneId id, std::uint64_t cost, Payer payer) noexcept {
    return payer == Payer::connection ? spend_bytes(cost) : spend_lane_bytes(id, cost);
  }
  [[nodiscard]] bool spend_announcements(LaneId id, std::uint64_t count, Payer payer) noexcept;

  /// Whether the peer has spent so many bytes that `top_up` may grant more.
  [[nodiscard]] bool running_low() const noexcept { return bytes_.granted() <= byte_window_ / 2; }

  /// These charge a message that has come with credit, until the result is destroyed.
  [[nodiscard]] Charge hold_bytes(LaneId lane, std::uint64_t cost, Payer payer) noexcept;
  [[nodiscard]] Charge hold_announcements(LaneId lane, std::uint64_t count, Payer payer) noexcept;

  /// Whether the connection's budget or the lane's reserve has room to prefetch a payload, if
  /// either.
  [[nodiscard]] std::optional<Payer> room_for(LaneId id, std::uint64_t cost) noexcept;
  [[nodiscard]] bool could_ever_hold(std::uint64_t size) const noexcept {
    return size <= bytes_.capacity() - std::min(bytes_.capacity(), message_overhead);
  }

  /// Counts bytes that have left the mailbox, and that the application does not own yet.
  [[nodiscard]] Charge charge(LaneId lane, std::uint64_t bytes) noexcept;
  /// Whether a payload may be fetched for such a charge. A lane that has none gets one payload past
  /// the budget, so that any size can be received.
  [[nodiscard]] bool may_fetch_for_charge(LaneId id, std::uint64_t size) noexcept;

  /// Asks for a turn when there may be more room.
  void wait_for_room() noexcept { bytes_.wait_for_room(); }

  /// A path with a long round trip gets a larger window, opened before it is needed.
  void use_long_window(bool is_long) noexcept { long_path_ = is_long; }
  void expect_bytes() noexcept { bytes_.set_busy(true); }

  /// Sends the credit frames that are due. `flags` are those of `Credit` that the caller decides,
  /// and `largest_push` is 0 if the peer is to push nothing.
  void top_up(Wire& wire, std::uint32_t flags, std::uint64_t largest_push);

  // Frames from the sender. False means that the frame breaks the protocol.
  [[nodiscard]] bool on_lane_request(LaneId id, std::uint32_t request) noexcept;
  [[nodiscard]] bool on_lane_release(LaneId id) noexcept;
  [[nodiscard]] bool on_credit_return(const Credit& credit) noexcept;

  void close() noexcept;

  [[nodiscard]] bool is_busy() const noexcept { return bytes_.is_busy(); }
  [[nodiscard]] bool is_full() const noexcept {
    return (flags_sent_ & (Credit::full | Credit::backed_up)) != 0;
  }
  [[nodiscard]] bool any_lane_has_asked() const noexcept { return asked_ > 0; }
  [[nodiscard]] std::uint64_t bytes_held() const noexcept {
    return bytes_.held() + reserve_.held();
  }

  /// Changes whenever something that counted against the connection's credit is let go.
  [[nodiscard]] std::uint64_t releases() const noexcept { return releases_; }

 private:
  friend Charge;

  /// It exists while anything is charged to it, or the peer has credit in it.
  struct Lane : ListNode<Lane> {
    explicit Lane(LaneId its_id) noexcept : id(its_id) {}

    LaneId id;
    std::uint64_t charges = 0;
    std::uint64_t bytes = 0;
    std::uint64_t handed_out = 0;  ///< Of those bytes, what has left the mailbox.
    std::uint64_t consumed = 0;    ///< Bytes that were held from the reserve, and released.
    std::uint64_t announcements = 0;
    std::uint64_t granted_bytes = 0;
    std::uint64_t granted_announcements = 0;
    std::uint32_t request = 0;  ///< Not 0 while the peer wants credit for it.
    std::optional<bool> said_full;
  };

  bool spend_lane_bytes(LaneId id, std::uint64_t cost) noexcept;
  Lane& lane_of(LaneId id);
  Lane* find_asking(LaneId id) noexcept;
  void note_change(Lane& lane) noexcept;
  [[nodiscard]] std::uint64_t share_of(const Lane& lane) const noexcept;
  [[nodiscard]] std::uint64_t room_in(const Lane& lane) const noexcept;
  bool memory_is_short() noexcept;
  std::uint64_t grant_bytes(bool low_on_memory, std::uint32_t& flags) noexcept;
  std::uint32_t grant_announcements(bool low_on_memory) noexcept;
  void top_up_lane(Wire& wire, Lane& lane, bool low_on_memory);

  Account bytes_;
  std::uint64_t byte_window_ = initial_credit;
  Account announcements_;
  std::uint64_t announcement_window_ = initial_announcements;
  Account reserve_;
  SessionHost& host_;
  bool has_lanes_;

  std::unordered_map<LaneId, Lane> lanes_;
  Lane* recent_ = nullptr;
  List<Lane> changed_;  ///< Lanes with a request whose credit may need topping up.
  std::size_t asked_ = 0;

  std::uint64_t next_check_at_ = 0;  ///< In bytes held.
  std::uint64_t releases_ = 0;
  std::uint64_t push_limit_sent_ = 0;
  std::uint32_t flags_sent_ = 0;
  bool announcements_are_out_ = false;
  bool long_path_ = false;
  bool closed_ = false;
};

/// Counts against a connection's budgets and one of its lanes until it is destroyed, which must be
/// on the loop's thread and before the session is.
class Charge {
 public:
  Charge() = default;
  Charge(Charge&& other) noexcept : state_(std::exchange(other.state_, {})) {}
  Charge& operator=(Charge other) noexcept {
    std::swap(state_, other.state_);
    return *this;
  }
  ~Charge() {
    if (state_.lane != nullptr) release();
  }

  explicit operator bool() const noexcept { return state_.lane != nullptr; }

  /// For one from `CreditIssuer::charge`.
  void add(std::uint64_t bytes) noexcept;

 private:
  friend CreditIssuer;

  Charge(CreditIssuer& issuer, LaneId lane) noexcept;
  void hold(std::uint64_t bytes, Payer payer) noexcept;
  void release() noexcept;

  struct State {
    CreditIssuer* issuer = nullptr;
    CreditIssuer::Lane* lane = nullptr;
    std::uint64_t bytes = 0;
    std::uint64_t reserve = 0;
    std::uint32_t announcements = 0;
    Payer announcements_paid_by = Payer::connection;
    bool handed_out = false;
  };
  State state_;
};

}  // namespace ferry::detail
