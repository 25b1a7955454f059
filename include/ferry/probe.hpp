#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>

#include "ferry/endpoint.hpp"

namespace ferry {

/// A reserved message, which no other receive can match. Dropping the probe makes the message
/// receivable again, in its original order.
///
/// While the payload is still at its sender, the sender can cancel it or the connection can end.
/// Receiving it then fails, with `cancelled` or with the error that ended the connection.
class Probe {
 public:
  Probe(Probe&&) noexcept = default;
  Probe& operator=(Probe other) noexcept {
    std::swap(state_, other.state_);
    return *this;
  }
  ~Probe();

  [[nodiscard]] Tag tag() const noexcept { return state_.tag; }
  [[nodiscard]] std::size_t size() const noexcept { return state_.size; }
  [[nodiscard]] Endpoint sender() const { return state_.sender.clone(); }

  /// As on `Endpoint`, from any thread. The message has matched already, so these cannot be
  /// cancelled. A tensor or a message of frames is `wrong_type`, and stays receivable.
  Future<Message> recv() &&;
  Future<Filled, RecvError> recv_into(Buffer buffer) &&;

 private:
  friend detail::Access;

  struct State {
    Endpoint sender;
    std::uint64_t ticket;
    Tag tag;
    std::size_t size;
  };

  Probe(Endpoint sender, std::uint64_t ticket, Tag tag, std::size_t size) noexcept
      : state_{std::move(sender), ticket, tag, size} {}

  State state_;
};

}  // namespace ferry
