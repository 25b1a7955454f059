#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>

#include "ferry/endpoint.hpp"

namespace ferry {

/// A reserved message, which no other receive can match. Dropping this puts it back in its place.
///
/// A payload that is still with its sender can be withdrawn there, or lost with the connection.
/// Receiving it then fails, with `cancelled` or with the connection's ending.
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

  /// As on `Endpoint`, from any thread. The message has matched, so cancelling does not win.
  /// A tensor or a message of frames is `wrong_type`, and goes back for its own kind of receive.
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
