#pragma once

#include "core/runtime/waits.hpp"
#include "transports/rails/rail.hpp"

namespace ferry::detail::rails {

/// Brings a connection's further rails up, and back after a failure. The side that dialled the
/// connection starts each attempt, and only while large payloads flow, so that a connection which
/// has none costs nothing more.
class Keeper : Immovable {
 public:
  struct Setting {
    Loop& loop;
    std::shared_ptr<Connector> connector;
    bool is_dialler;
    Nanoseconds connect_timeout;
  };

  /// `on_up` is called when a rail has come up.
  Keeper(Setting setting, MoverHost& host, Rails& rails, Function<void(Rail&)> on_up);
  ~Keeper() { stop(); }

  void note_demand() noexcept;

  /// Tells the peer, and plans the next attempt.
  void on_rail_down(const Rail& rail, const Error& cause) noexcept;

  // The peer's frames. False if one breaks the protocol.
  [[nodiscard]] bool on_setup(std::uint64_t id, Part body);
  [[nodiscard]] bool on_down(std::uint64_t id, Part body);

  void stop() noexcept;

 private:
  class Attempt;

  struct Slot {
    std::uint64_t number = 0;  ///< Of the last attempt.
    std::shared_ptr<Attempt> attempt;
    Future<void> outcome;
    TimePoint next_try;
    Nanoseconds pause{};
    std::optional<TimePoint> up_since;
    bool has_worked = false;
    bool peer_knows = false;  ///< That the last attempt is over.
  };

  void start_due() noexcept;
  void start(std::size_t rail);
  void on_outcome(std::size_t rail, Result<NewRail> made);
  static void give_up(Slot& slot) noexcept;

  Setting setting_;
  MoverHost& host_;
  Rails& rails_;
  Function<void(Rail&)> on_up_;
  std::vector<Slot> slots_;
  TimePoint last_demand_;
  Alarm alarm_;
};

}  // namespace ferry::detail::rails
