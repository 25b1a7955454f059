#pragma once

#include <string>

#include "ferry/task.hpp"
#include "transports/link.hpp"

// A rail is one of the paths that a connection spreads large payloads over. Rail 0 is the
// connection's own link, and each further one is another link of the same transport.

namespace ferry::detail::rails {

inline constexpr std::size_t most_rails = 16;

/// Short messages between the two sides of one rail's setup, carried by the connection's link.
class SetupMessages {
 public:
  virtual void send(const std::string& message) = 0;
  virtual Future<std::string> receive() = 0;

 protected:
  ~SetupMessages() = default;
};

/// A link that has not been started.
struct NewRail {
  std::unique_ptr<Link> link;
  Fd socket;
  std::string path = {};  ///< If it can be said better than `Connector::path` does.
};

/// Makes the further rails of one connection, on its loop's thread.
class Connector : Immovable {
 public:
  struct Traits {
    std::string_view transport;
    std::size_t smallest_payload;  ///< Below this, spreading costs more than it gains.
  };

  explicit Connector(const Traits& its_traits) noexcept : traits(its_traits) {}
  virtual ~Connector() = default;

  /// What this side has, for the peer's `agree`.
  [[nodiscard]] virtual std::string offer() const = 0;
  /// Called once. Both sides get the same number of rails, from 2 to `most_rails`, or an error.
  virtual Result<std::size_t> agree(std::string_view offer, bool is_dialler) = 0;

  /// For people.
  [[nodiscard]] virtual std::string path(std::size_t rail) const = 0;
  /// Memory is sent only over the rails that are nearest to it, while one of those is up.
  [[nodiscard]] virtual int distance(std::size_t /*rail*/, const Slice& /*memory*/) const {
    return 0;
  }

  /// One side of an attempt. The dialler must send first, since that starts the acceptor's side.
  /// The task is cancelled if the peer's fails or it takes too long.
  virtual Task<Result<NewRail>> connect(std::size_t rail, bool is_dialler, SetupMessages& peer) = 0;

  const Traits traits;
};

}  // namespace ferry::detail::rails
