#pragma once

#include <array>
#include <deque>
#include <map>

#include "transports/rails/rail.hpp"
#include "transports/rails/rate_meter.hpp"

namespace ferry::detail::rails {

/// The sending half. Each rail takes the next stripe whenever its window has room, so it carries
/// its share by its rate. A stripe is kept until it is confirmed, and is sent again if its rail
/// fails.
class Striper : Immovable {
 public:
  Striper(MoverHost& host, Rails& rails, const Connector& connector)
      : host_(host), rails_(rails), connector_(connector), outbound_(rails.size()) {}

  /// Null if the memory cannot be used.
  std::unique_ptr<PieceSend> add(const PieceOrder& order);
  [[nodiscard]] bool is_idle() const noexcept { return count_ == 0; }

  // False if the frame breaks the protocol.
  [[nodiscard]] bool on_ack(Rail& rail, std::uint64_t count) noexcept;
  [[nodiscard]] bool on_key(const Rail& rail, std::uint64_t message, Part body);
  void on_probe_answer(std::uint64_t number) noexcept;
  /// For a stripe of the peer's, behind which a confirmation may wait.
  void on_sign_of_life(const Rail& rail) noexcept;

  void on_rail_down(const Rail& rail) noexcept;

  /// While it is not idle, call this at least every `tick`.
  void advance(TimePoint now) noexcept;
  static constexpr std::chrono::milliseconds tick{20};

  [[nodiscard]] double rate(const Rail& rail) const noexcept {
    return outbound_[rail.index].meter.rate();
  }

 private:
  class Send;

  struct Stripe {
    Send* send;  ///< Null once that has ended.
    ByteRange range;
    TimePoint sent_at;
  };

  /// For one rail, since it came up.
  struct Outbound {
    std::deque<Stripe> unconfirmed;
    std::size_t unconfirmed_bytes = 0;
    std::uint64_t confirmed = 0;
    RateMeter meter;
    bool is_full = false;  ///< In this turn.
    // For RDMA.
    std::map<std::uint64_t, RemoteKey> keys;  ///< By message.
    std::uint64_t bytes_written = 0;
    std::uint64_t reported = 0;  ///< The count in the last `stripes_written`.
    TimePoint last_sign_of_life;
    // While it is silent.
    std::optional<std::uint64_t> probe;
    std::optional<TimePoint> peer_answered_at;
  };

  void check_liveness(Rail& rail, TimePoint now) noexcept;
  [[nodiscard]] bool may_carry(const Rail& rail, const Send& send, TimePoint now) const noexcept;
  [[nodiscard]] bool is_usable(const Rail& rail, const Send& send) const noexcept;
  [[nodiscard]] bool would_finish_last(const Rail& rail, const Send& send,
                                       TimePoint now) const noexcept;
  std::size_t send_next(Rail& rail, TimePoint now) noexcept;
  std::size_t emit(Rail& rail, Send& send, ByteRange range) noexcept;
  void report_writes(Rail& rail) noexcept;
  void remove(Send& send) noexcept;

  MoverHost& host_;
  Rails& rails_;
  const Connector& connector_;
  std::vector<Outbound> outbound_;
  /// By rail: how often it has been given up as silent. It may only be slow, so each time it is
  /// given twice as long.
  std::array<unsigned, most_rails> silences_{};
  List<Send> sends_;  ///< With bytes to send, in the order of their turns.
  List<Send> fully_sent_;
  std::size_t count_ = 0;
  std::size_t unsent_ = 0;  ///< Of all sends.
  std::uint64_t probes_ = 0;
  std::size_t next_rail_ = 0;
};

}  // namespace ferry::detail::rails
