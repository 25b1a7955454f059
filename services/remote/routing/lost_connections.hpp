#pragma once

#include <deque>

#include "actors/endpoint/state.hpp"
#include "services/remote/packet.hpp"

namespace ferry::detail {

class Route;

/// Makes both nodes see the end of a connection before they go on by another. Otherwise the slower
/// one would answer by the dead connection, and fire its monitors only after the other had
/// registered again. It is for the thread of the route that goes on.
class LostConnections {
 public:
  explicit LostConnections(Route& route);

  /// Tells the peer that the connection with this node's `serial` has ended.
  void tell(std::uint64_t serial);

  /// Ends that connection here too. Until its monitors have fired, this route's input is paused.
  void on_lost(std::uint64_t peer_serial);

  [[nodiscard]] bool is_paused() const noexcept { return awaited_ > 0 || !kept_.empty(); }
  /// For a message that arrives while the input is paused.
  void keep(ActiveMessage& message);
  /// Reads all that was kept, because this route's own connection is ending.
  void release_all();

 private:
  struct Kept {
    Tag id;
    Buffer header;
    Buffer data;
    Charge charge;
  };

  void resume();

  Route& route_;
  std::size_t awaited_ = 0;
  bool releasing_ = false;
  std::deque<Kept> kept_;
  /// The other route may be on a local worker that nobody drives.
  Alarm patience_;
};

}  // namespace ferry::detail
