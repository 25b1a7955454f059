#pragma once

#include "transports/mover.hpp"

namespace ferry::detail {

/// What the parts of a session need from whoever runs them.
class SessionHost {
 public:
  /// Asks for a call of `Session::advance` soon. It must not call the session from here.
  virtual void request_turn() noexcept = 0;

  /// Called once, when no more frames are wanted and before any memory is given back: it must
  /// close the link.
  virtual void disconnect() noexcept = 0;

  /// Called once, after every operation has ended.
  virtual void on_ended(const Error& ending) noexcept = 0;

  /// Called at most once, when the peer has long had no credit and nothing is being taken.
  virtual void on_budget_stuck() noexcept = 0;

  /// Stops or resumes the frames from the peer, while copies to device memory are behind with them.
  virtual void pause_reading(bool paused) noexcept = 0;

  /// A frame that steers a call. It must not call the session. False if the frame is malformed.
  virtual bool on_call_frame(const FrameHead& /*head*/, Part /*body*/) noexcept { return true; }

  /// Whether the process could allocate this much, and still have enough for its own work.
  [[nodiscard]] virtual bool can_spare(std::uint64_t bytes) noexcept = 0;

  /// The most messages, of both directions together, that the settings let be unsettled at once.
  [[nodiscard]] virtual std::uint64_t most_unsettled() const noexcept { return 0; }

  /// Called at most once, when device memory first appears, and never after `disconnect`.
  virtual MoverList make_device_movers() = 0;

 protected:
  ~SessionHost() = default;
};

}  // namespace ferry::detail
