#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "ferry/allocator.hpp"
#include "ferry/byte_span.hpp"
#include "ferry/delivery.hpp"
#include "ferry/description.hpp"
#include "ferry/detail/decode.hpp"
#include "ferry/detail/function.hpp"
#include "ferry/detail/gcc_12.hpp"
#include "ferry/future.hpp"
#include "ferry/limits.hpp"
#include "ferry/memory_types.hpp"
#include "ferry/message.hpp"
#include "ferry/tensor.hpp"
#include "ferry/wire_safe.hpp"

// `Endpoint`, a connection to one peer. docs/messaging.md is the guide.

namespace ferry {

class ActiveMessage;
class ActiveProbe;
class Probe;
class RemoteRegion;
class Stream;
class Worker;

template <class Request, class Reply>
class Method;
template <class T>
struct StreamOf;

namespace detail {
class EndpointState;

template <class T>
inline constexpr bool is_stream = false;
template <class T>
inline constexpr bool is_stream<StreamOf<T>> = true;

/// A method's request or reply, if it is one value.
template <class T>
concept OneValue = !std::is_void_v<T> && !is_stream<T>;
}  // namespace detail

struct CallOptions {
  ByteSpan header = {};                  ///< A view: its bytes must live until `call` returns.
  std::optional<Duration> timeout = {};  ///< In place of the `call_timeout` option.
  Delivery delivery = Delivery::ordered;
};

enum class CountFrom : std::uint8_t { now, creation };

/// A connection to one peer. Every call works from any thread and starts its operation at once, so
/// ordered traffic goes in the order of the calls. Dropping the last handle closes the connection
/// in the background.
///
/// A receive can be cancelled until it has matched, and a send until its payload begins to move. No
/// message is then consumed or delivered.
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

  // Tagged messages.

  /// Done when Ferry no longer needs the memory. Use `flush` to learn that the message has arrived.
  Future<void, SendError<Buffer>> send(Tag tag, Buffer data) const;
  Future<void, SendError<Bytes>> send(Tag tag, Bytes data) const;

  /// Done when a receive has also matched the message.
  Future<void, SendError<Buffer>> send_sync(Tag tag, Buffer data) const;
  Future<void, SendError<Bytes>> send_sync(Tag tag, Bytes data) const;

  /// Like `send`, but `data` may be reused as soon as the call returns.
  Future<void> send_copy(Tag tag, ByteSpan data) const;

  /// Sends the bytes of `value`, for `Buffer::as` to read.
  template <WireSafe T>
  Future<void> send_value(Tag tag, const T& value) const {
    return send_copy(tag, std::as_bytes(std::span(&value, 1)));
  }

  /// Sends a copy of the elements, for `Buffer::view` to read.
  template <WireSafeRange Range>
  Future<void> send_values(Tag tag, const Range& values) const {
    return send_copy(tag, std::as_bytes(std::span(values)));
  }

  /// One message of up to `max_frames` frames, for `recv_frames`.
  Future<void, SendError<std::vector<Buffer>>> send_frames(Tag tag,
                                                           std::vector<Buffer> frames) const;
  Future<void, SendError<std::vector<Bytes>>> send_frames(Tag tag, std::vector<Bytes> frames) const;

  /// A tensor with its type and shape, for `recv_tensor`.
  Future<void, SendError<Tensor>> send_tensor(Tag name, Tensor tensor) const;

  /// The earliest message from this peer that matches, in a new buffer of host memory.
  Future<Message> recv(const TagPattern& pattern) const;

  /// The same, in memory that `allocator` gives for `device`. If the allocator fails, the message
  /// stays receivable.
  Future<Message> recv(const TagPattern& pattern, Allocator allocator, Device device = {}) const;

  /// The same, into `buffer`. A longer message is consumed and reported as `truncated`.
  Future<Filled, RecvError> recv_into(const TagPattern& pattern, Buffer buffer) const;

  /// Like `recv_into`; a shorter message is also consumed, and reported as `too_short`.
  Future<Filled, RecvError> recv_exact(const TagPattern& pattern, Buffer buffer) const;

  /// A message of another size stays receivable, and is reported as `truncated` or `too_short`.
  template <WireSafe T>
  Future<T> recv_value(const TagPattern& pattern) const {
    return detail::decode_as<T>(recv(pattern));
  }

  /// Takes any message: one that was not sent as frames is one frame.
  Future<Frames> recv_frames(const TagPattern& pattern) const;

  /// If the message is not a tensor, or not of `type`, this is `wrong_type` and the message stays
  /// receivable. The plain receives treat tensors and frames in the same way. With no `device`, the
  /// tensor arrives where `Worker::set_allocator` says.
  Future<Tensor> recv_tensor(Tag name, std::optional<ElementType> type = {},
                             std::optional<Device> device = {}) const;

  /// Reserves the earliest message that matches, to learn its size before receiving it.
  /// With `timeout(0s)` it looks only at what has arrived.
  Future<Probe> probe(const TagPattern& pattern) const;

  /// Throws away this peer's messages that match: those that have arrived, and later ones for which
  /// no earlier receive waits. It goes on, also if its future is dropped, until it is cancelled or
  /// times out or the connection ends. It then succeeds, with their number.
  Future<std::uint64_t> discard(const TagPattern& pattern) const;

  // Active messages. An id never matches a tagged receive, and a header has up to `max_header_size`
  // bytes.

  /// Sends to the peer's handler of `id`, or to its `am_recv` if it has none. These complete as
  /// `send` and `send_copy` do.
  Future<void, SendError<Buffer>> am_send(Tag id, Buffer data, ByteSpan header = {},
                                          Delivery delivery = Delivery::ordered) const;
  Future<void, SendError<Bytes>> am_send(Tag id, Bytes data, ByteSpan header = {},
                                         Delivery delivery = Delivery::ordered) const;
  Future<void> am_send_copy(Tag id, ByteSpan data, ByteSpan header = {},
                            Delivery delivery = Delivery::ordered) const;

  /// The earliest active message from this peer that matches and has no handler.
  Future<ActiveMessage> am_recv(const TagPattern& id) const;
  Future<ActiveProbe> am_probe(const TagPattern& id) const;

  /// Calls the peer's handler of `id` and gives its reply, or `not_found` if there is no handler.
  /// Cancelling, dropping the future and the timeout always end the wait, but the handler may still
  /// run. A failure does not give the request back: to try again, keep it as `Bytes`.
  Future<Buffer> call(Tag id, Bytes request, const CallOptions& options = {}) const;
  Future<Buffer> call(Tag id, Buffer request, const CallOptions& options = {}) const {
    return call(id, std::move(request).freeze(), options);
  }

  /// Calls a typed method: with its request, or with none if that is `void` or a stream. method.hpp
  /// says what each kind of method gives.
  template <detail::OneValue Request, class Reply>
  [[nodiscard]] auto call(const Method<Request, Reply>& method,
                          const std::type_identity_t<Request>& request,
                          const CallOptions& options = {}) const;
  template <detail::DestroyedTwice Request, class Reply>
  [[deprecated(FERRY_DETAIL_NAME_IT_FIRST), nodiscard]] auto call(
      const Method<Request, Reply>& method, std::type_identity_t<Request>&& request,
      const CallOptions& options = {}) const {
    return call(method, request, options);
  }
  template <class Request, class Reply>
    requires(!detail::OneValue<Request>)
  [[nodiscard]] auto call(const Method<Request, Reply>& method,
                          const CallOptions& options = {}) const;

  /// The connection's ordered bytes, in both directions.
  [[nodiscard]] Stream stream() const;

  /// Opens the remote memory that `key` grants. A key that was revoked, or belongs to a worker
  /// other than the peer's, is `unauthorized`.
  Future<RemoteRegion> open(const RegionKey& key) const;

  // The connection.

  /// Done when the peer has acknowledged every earlier send and remote access. If the peer's
  /// receive budget is full, or after `send_sync`, that waits for its application to receive. If a
  /// send, a put or an atomic whose future was dropped has failed, the next flush reports it.
  Future<void> flush() const;

  /// Earlier remote accesses finish before later ones begin, and before later messages leave. That
  /// holds from the call on, so the future need not be awaited.
  Future<void> fence() const;

  /// Done when the send queue has room.
  Future<void> writable() const;

  /// The same for the tagged messages of one channel, or for active messages and calls. Each of
  /// these keeps some room even when other traffic has filled the queue.
  Future<void> writable(Channel channel) const;
  Future<void> writable(Delivery delivery) const;

  /// Delivers everything sent earlier, then ends the connection for all clones. After
  /// `close_timeout`, or when cancelled, it aborts. It fails if any message is unconfirmed, or if a
  /// send whose future was dropped had failed, and says how many. What has arrived stays
  /// receivable.
  Future<void> close() &&;

  /// Ends the connection at once. Pending operations fail with `closed`.
  void abort() &&;

  /// Gives this handle up, and has the worker keep the connection open until the peer ends it.
  void detach() &&;

  /// Closes the connection once `count` tagged or active messages have been received from it. It is
  /// `invalid_argument` if more have been received already, or on a second call.
  Future<void> close_after_n_recv(std::uint64_t count, CountFrom start = CountFrom::now) const;

  /// Calls `callback` once on the worker with the reason that the connection ended, also if it
  /// already has.
  void on_close(detail::Function<void(const Error&)> callback) const;

  /// Done when the connection has ended. It succeeds if this side ended it or the peer closed
  /// cleanly, and otherwise fails with the reason, such as `peer_lost`. The wait does not keep the
  /// connection open, and can always be cancelled.
  Future<void> closed() const;

  /// A name for `Context::dump` and `ferry top`.
  void set_name(std::string_view name) const;

  /// False once the connection has ended.
  [[nodiscard]] bool is_open() const noexcept;

  /// The link in use: "shm", "verbs" or "tcp".
  [[nodiscard]] std::string transport() const;
  [[nodiscard]] std::string peer_address() const;
  [[nodiscard]] Worker worker() const;

  /// Differs from the id of every other endpoint and worker.
  [[nodiscard]] std::uint64_t id() const noexcept;

  /// A snapshot: which link and mover were chosen and why, the counters, and what is pending.
  Future<EndpointInfo> describe() const;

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
