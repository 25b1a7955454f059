#include "ferry/stream.hpp"

#include "actors/endpoint/messages/send_operation.hpp"

namespace ferry {
namespace {

using namespace detail;

EndpointState& of(const Endpoint& endpoint) noexcept {
  return live(Access::state(endpoint), "Stream");
}

/// Implements `read_some()`, `read_some(buffer)` and `read_exact`; `T` and `E` select which.
template <class T, class E>
class ReadOperation final : public Operation<T, E>, StreamReader::Reading {
  static constexpr bool has_buffer = std::same_as<E, RecvError>;
  static constexpr bool exact = has_buffer && std::same_as<T, Buffer>;

 public:
  ReadOperation(Executor& executor, EndpointState& endpoint, Buffer buffer) noexcept
      : Operation<T, E>(executor),
        endpoint_(endpoint.shared_from_this()),
        buffer_(std::move(buffer)) {
    if (has_buffer) most = buffer_.size();
    if (exact) least = most;
  }

  static Future<T, E> create(EndpointState& endpoint, Buffer buffer = {}) {
    return launch<ReadOperation>(
        endpoint.loop(), [](ReadOperation& read) { read.begin(); }, endpoint, std::move(buffer));
  }

 private:
  void begin() {
    if (least > most)
      return fail({Errc::invalid_argument, "read_some needs a buffer of at least one byte"});
    if (Access::state(buffer_).via_gpu())
      return fail({Errc::unsupported, "a stream is read into host memory"});
    endpoint_->stream_reader().add(*this);
  }

  void serve(StreamReader& reader) noexcept override {
    position_ = reader.position();
    const std::size_t available = reader.available();
    if (const auto& failure = reader.failure(); failure && available < least) return fail(*failure);
    if constexpr (!has_buffer) {
      this->store(reader.take());
    } else if constexpr (!exact) {
      const std::size_t size = reader.copy_to(buffer_.bytes());
      this->store(Read(size, std::move(buffer_)));
    } else if (available < least) {
      return fail(
          make_error(Errc::too_short, "expected {} bytes, but the stream from {} ended after {}",
                     least, endpoint_->peer_address(), available),
          available);
    } else {
      reader.copy_to(buffer_.bytes());
      this->store(std::move(buffer_));
    }
    this->mark_done(true);
  }

  void fail(const Error& error, std::size_t available = 0) noexcept {
    if constexpr (has_buffer) {
      this->store(RecvError(error, std::move(buffer_), available));
    } else {
      this->store(error);
    }
    this->mark_done(false);
  }

  [[nodiscard]] std::string waits_for() const override {
    return fmt::format("{} of the stream from {}", exact ? fmt::format("{} bytes", least) : "more",
                       endpoint_->peer_text());
  }

  void on_cancel() noexcept override {
    unlink();
    endpoint_->stream_reader().resume();
    fail(this->cancel_error("the read from " + endpoint_->peer_address()));
  }
  void on_abandon() noexcept override { on_cancel(); }

  void on_unobserved() noexcept override {
    T& value = *this->outcome();
    if constexpr (std::same_as<T, Read>) {
      endpoint_->stream_reader().put_back(
          position_, released_later(this->executor(), shrink(std::move(value.buffer), value.size)));
    } else {
      endpoint_->stream_reader().put_back(position_,
                                          released_later(this->executor(), std::move(value)));
    }
  }

  std::shared_ptr<EndpointState> endpoint_;
  Buffer buffer_;
  std::uint64_t position_ = 0;
};

template <class Payload>
auto write_owned(const Endpoint& endpoint, Payload data) {
  const Contents contents(stream_bytes, Access::state(data));
  return send_owned(of(endpoint), contents, std::move(data));
}

}  // namespace

Stream Endpoint::stream() const { return Access::make<Stream>(clone()); }

Future<void, SendError<Buffer>> Stream::write(Buffer data) const {
  return write_owned(state_, std::move(data));
}

Future<void, SendError<Bytes>> Stream::write(Bytes data) const {
  return write_owned(state_, std::move(data));
}

Future<void> Stream::write_copy(ByteSpan data) const {
  return send_copied(of(state_), {stream_bytes, data.get()});
}

Future<void> Stream::finish() const { return queue_copy(of(state_), {stream_end, Part()}); }

Future<Buffer> Stream::read_some() const {
  return ReadOperation<Buffer, Error>::create(of(state_));
}

Future<Read, RecvError> Stream::read_some(Buffer buffer) const {
  return ReadOperation<Read, RecvError>::create(of(state_), std::move(buffer));
}

Future<Buffer, RecvError> Stream::read_exact(Buffer buffer) const {
  return ReadOperation<Buffer, RecvError>::create(of(state_), std::move(buffer));
}

}  // namespace ferry
