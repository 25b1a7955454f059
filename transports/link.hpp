#pragma once

#include <memory>

#include "core/os/fd.hpp"
#include "ferry/description.hpp"
#include "ferry/detail/list.hpp"
#include "transports/frame.hpp"
#include "transports/frame_reader.hpp"
#include "transports/heartbeat.hpp"
#include "transports/mover.hpp"
#include "transports/one_sided.hpp"

namespace ferry::detail {

/// Which directions of a link are switched on.
struct Progress {
  bool send = true;
  bool receive = true;
};

/// Ordered, reliable frames to one peer, on one loop's thread.
class Link : public FrameWriter, public FrameReader, Immovable {
 public:
  virtual ~Link() = default;

  /// Takes the socket that was dialled. It stays open under every kind of link, so that the kernel
  /// reports the peer's death.
  virtual Result<void> start(Fd socket, FrameSink& sink) = 0;

  /// Says, before `start`, that the peer speaks version 2 or later.
  virtual void allow_batches() noexcept {}

  /// Sends the frames that it is holding back for the end of the turn.
  virtual void send_gathered() noexcept = 0;

  /// It may outlive the link, and does nothing once that is closed.
  [[nodiscard]] virtual std::shared_ptr<Heartbeat> heartbeat() const noexcept = 0;

  /// The movers that this kind of link adds to chunks, in any order. Called once, after the set-up.
  virtual MoverList movers() { return {}; }

  /// Not null for a link with an RDMA adapter.
  virtual OneSided* one_sided() noexcept { return nullptr; }

  /// Adds what only this kind of link knows.
  virtual void describe(EndpointInfo& /*info*/) const {}

  /// A broken connection is reported whatever is switched off.
  virtual void set_progress(Progress progress) noexcept = 0;

  /// Delivers every frame that has arrived, now, also if receiving is switched off.
  virtual void drain() noexcept = 0;

  /// Afterwards the sink hears nothing more, and no memory of this side is read or written.
  virtual void close() noexcept = 0;
};

}  // namespace ferry::detail
