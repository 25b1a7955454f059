#pragma once

#include "ferry/detail/list.hpp"

namespace ferry::detail {

/// Tells whether a peer on this host can still run its side of a connection. It outlives the link:
/// a peer that was given up as frozen goes on with what it was doing when it wakes.
class PeerPresence : Immovable {
 public:
  virtual ~PeerPresence() = default;

  /// True once the peer has closed its end of the link, or all its threads have exited. A closed
  /// socket proves neither, since a proxy can close one.
  [[nodiscard]] virtual bool has_left() const noexcept = 0;
};

}  // namespace ferry::detail
