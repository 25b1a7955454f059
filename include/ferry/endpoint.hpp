#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "ferry/detail/function.hpp"
#include "ferry/future.hpp"
#include "ferry/message.hpp"
#include "ferry/wire_safe.hpp"

namespace ferry {

class Probed;
class Worker;

namespace detail {
class EndpointState;
}

/// A connection to one peer. Every call works from any thread and starts its operation at once, so
/// the order of calls is the order on the wire. Dropping the last handle closes in the background.
///
/// Cancelling wins against a receive that has matched nothing, and against a send whose payload has
/// not begun to move. Then no message is consumed, or delivered.
class Endpoint {
 public:
  Endpoint(Endpoint&&) noexcept = default;
  Endpoint& operator=(Endpoint other) noexcept {
    state_.swap(other.state_);
    return *this;
  }
  ~Endpoint() {
    if (state_) let_go();
  }

  [[nodiscard]] Endpoint clone() const;

  /// Done when the memory is no longer needed; `flush` tells that the message has arrived.
  Future<void, SendError<Buffer>> send(Tag tag, Buffer data) const;
  Future<void, SendError<Bytes>> send(Tag tag, Bytes data) const;

  /// Done when a receive has also matched the message.
  Future<void, SendError<Buffer>> send_sync(Tag tag, Buffer data) const;
  Future<void, SendError<Bytes>> send_sync(Tag tag, Bytes data) const;

  /// These have finished with `data` when they return.
  Future<void> send_copy(Tag tag, std::span<const std::byte> data) const;
  Future<void> send_copy(Tag tag, std::string_view data) const {
    return send_copy(tag, std::as_bytes(std::span(data)));
  }

  /// Sends the bytes of `value`, for `Buffer::as` to read.
  template <WireSafe T>
  Future<void> send_value(Tag tag, const T& value) const {
    return send_copy(tag, std::as_bytes(std::span(&value, 1)));
  }

  /// The earliest message from this peer that matches, in a new buffer.
  Future<Message> recv(const TagPattern& pattern) const;

  /// The same, into `buffer`. A longer message is consumed and reported as `truncated`.
  Future<Filled, RecvError> recv_into(const TagPattern& pattern, Buffer buffer) const;

  /// Like `recv_into`; a shorter message is also consumed, and reported as `too_short`.
  Future<Filled, RecvError> recv_exact(const TagPattern& pattern, Buffer buffer) const;

  /// Reserves the earliest message that matches, to learn its size before receiving it.
  /// With `timeout(0s)` it looks only at what has arrived.
  Future<Probed> probe(const TagPattern& pattern) const;

  /// Done when the peer has acknowledged every earlier send. Past the peer's receive budget, and
  /// after `send_sync`, that waits for its application.
  Future<void> flush() const;

  /// Done when the send queue has room.
  Future<void> writable() const;

  /// Delivers everything sent earlier, then ends the connection for all clones. After
  /// `close_timeout`, or when cancelled, it aborts. It fails if any message is unconfirmed, or if a
  /// send whose future was dropped had failed, and says how many. What has arrived stays
  /// receivable.
  Future<void> close() &&;

  /// Ends the connection at once. Pending operations fail with `closed`.
  void abort() &&;

  /// Calls `callback` once on the worker with the reason that the connection ended, also if it
  /// already has.
  void on_close(detail::Function<void(const Error&)> callback) const;

  /// False once the connection has ended.
  [[nodiscard]] bool is_open() const noexcept;

  /// The link in use: "shm" or "tcp".
  [[nodiscard]] std::string transport() const;
  [[nodiscard]] std::string peer_address() const;
  [[nodiscard]] Worker worker() const;

  /// Whether two handles are to the same connection.
  friend bool operator==(const Endpoint&, const Endpoint&) = default;

 private:
  friend detail::Access;
  explicit Endpoint(std::shared_ptr<detail::EndpointState> state) noexcept;
  void let_go() noexcept;

  std::shared_ptr<detail::EndpointState> state_;
};

/// What an any-source receive got, and from whom.
template <class T>
struct From : T {
  From(T received, Endpoint peer) noexcept : T(std::move(received)), sender(std::move(peer)) {}

  Endpoint sender;
};

}  // namespace ferry
