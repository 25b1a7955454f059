#pragma once

#include "actors/endpoint/state.hpp"

// The operation behind every queued send, flush and fence, and the functions that start a send.

namespace ferry::detail {

/// Storage for the lists that describe a payload of several parts, and for its table of sizes. It
/// must live as long as the send.
struct Scatter {
  Buffer table;
  std::vector<Part> parts;
  std::vector<Slice> pieces;
};

/// Copies the list `contents.pieces`, which points into a payload handle that is about to be moved.
/// Returns the owner of the copy, or null if there are no pieces.
inline std::unique_ptr<Scatter> own_pieces(Contents& contents) {
  if (contents.pieces.empty()) return nullptr;
  auto scatter = std::make_unique<Scatter>();
  scatter->pieces.assign(contents.pieces.begin(), contents.pieces.end());
  contents.pieces = scatter->pieces;
  return scatter;
}

/// A flush, a fence, or a send that could not finish at once. The operation owns the payload, and
/// returns it with a failure if `E` is a `SendError`.
template <class Payload, class E>
class SendOperation final : public Operation<void, E>, Outgoing, Job {
 public:
  /// Any thread. `contents` points into `payload` and `scatter`, which the operation keeps, and to
  /// a header, which it copies. `copied` is the number of payload bytes that Ferry allocated; they
  /// count against the send quota.
  static Future<void, E> create(EndpointState& endpoint, Kind kind, Contents contents,
                                Payload&& payload, std::uint64_t copied = 0,
                                std::unique_ptr<Scatter> scatter = {}) {
    Buffer header = Buffer::copy_of(contents.header);
    contents.header = header.bytes();
    copied += header.size();
    if (!scatter) scatter = own_pieces(contents);
    auto* operation = new SendOperation(endpoint, kind, contents, std::move(payload));
    operation->header_ = std::move(header);
    operation->scatter_ = std::move(scatter);

    const bool bounded = operation->is_message() && needs_quota(contents.tag);
    if (const auto admitted =
            bounded ? endpoint.quota().take(copied, contents.lane()) : Result<void>();
        !admitted) {
      operation->end(admitted.error().within("cannot send to " + endpoint.peer_address()));
    } else {
      if (bounded) operation->quota_taken_ = copied;
      operation->start([operation] { operation->begin(); });
    }
    return future_of(*operation);
  }

  /// Starts a send that needs no quota; call it on the loop's thread. Unlike `create`, it does not
  /// wait for the inbox, so the send stays in order with other direct sends.
  static Future<void, E> send_here(EndpointState& endpoint, Contents contents, Payload&& payload) {
    Buffer header = Buffer::copy_of(contents.header);
    contents.header = header.bytes();
    auto scatter = own_pieces(contents);
    auto* operation = new SendOperation(endpoint, Kind::message, contents, std::move(payload));
    operation->scatter_ = std::move(scatter);
    operation->header_ = std::move(header);
    operation->begin();
    return future_of(*operation);
  }

 private:
  SendOperation(EndpointState& endpoint, Kind kind, const Contents& contents,
                Payload payload) noexcept
      : Operation<void, E>(endpoint.loop()),
        Outgoing(kind, contents),
        endpoint_(endpoint.shared_from_this()),
        payload_(std::move(payload)),
        tag_(contents.tag),
        lane_id_(contents.lane()),
        size_(contents.size),
        is_handlers_flush_(kind == Kind::flush && current_origin.endpoint == endpoint.id()) {}

  [[nodiscard]] bool in_stream() const noexcept { return is_byte_stream(tag_); }

  [[nodiscard]] bool is_reply() const noexcept { return Spaces::of(tag_) == Space::reply; }

  void begin() noexcept {
    if (is_reply()) endpoint_->dispatcher().on_reply_queued(size_);
    if (const auto& refusal = endpoint_->session().refusal()) return finish(*refusal);
    if (const auto& refusal = endpoint_->stream_writer().refusal(); refusal && in_stream())
      return finish(*refusal);
    if (tag_ == stream_end) endpoint_->stream_writer().on_finish();
    if (kind() == Kind::flush && endpoint_->upper_protocol())
      endpoint_->upper_protocol()->on_flush();
    if (kind() == Kind::flush) endpoint_->item_senders().send_batches();
    counted_ = true;
    if (is_handlers_flush_) endpoint_->dispatcher().on_flush_started(*this);
    endpoint_->session().submit(*this);
  }

  // The operation ends from the ready queue, because freeing the payload can run application code.
  void finish(const Result<void>& outcome) noexcept override {
    if (is_handlers_flush_) endpoint_->dispatcher().on_flush_ended(*this);
    result_ = outcome;
    this->executor().schedule(*this);
  }

  void run() noexcept override {
    // A flush waits one more turn. A remote access that has just failed needs that turn to report
    // that its future was dropped, and the flush has to include that failure.
    if (kind() == Kind::flush && !std::exchange(lingered_, true))
      return this->executor().schedule(*this);
    if (is_reply()) endpoint_->dispatcher().on_reply_left(size_);
    if (quota_taken_) {
      endpoint_->quota().give_back(*quota_taken_, lane_id_);
      endpoint_->on_room();
    }
    const Result<void> result = result_.value_or(Result<void>());
    // A flush reports and clears the failure of an earlier send whose future was dropped. A flush
    // that fails itself also clears it, as its own error covers that send. A cancelled flush leaves
    // it for the next one.
    const bool reports = kind() == Kind::flush && (result || !this->cancel_reason());
    const Result<void> dropped = reports ? endpoint_->take_dropped_failure() : Result<void>();
    end(result ? dropped : result);
  }

  void end(const Result<void>& outcome) noexcept {
    scatter_.reset();
    if constexpr (!std::is_same_v<E, Error>) {
      if (!outcome) return this->complete(E(outcome.error(), std::move(payload_)));
    }
    {
      const Payload dropped = std::move(payload_);
    }
    outcome ? this->complete() : this->complete(E(outcome.error()));
  }

  [[nodiscard]] std::string subject() const {
    const std::string what = is_message()            ? "send for " + tag_text(tag_)
                             : kind() == Kind::flush ? "flush"
                                                     : "fence";
    return fmt::format("the {} to {}", what, endpoint_->peer_text());
  }

  [[nodiscard]] std::string waits_for() const override {
    if (result_) return subject();
    return fmt::format("{}, which {}", subject(), endpoint_->session().state_of(*this));
  }

  [[nodiscard]] Error why_cancelled() const {
    const Error reason = this->cancel_error(subject());
    if (reason.code() != Errc::timed_out) return reason;
    return make_error(reason.code(), "{}: it {}", reason.message(),
                      endpoint_->session().state_of(*this));
  }

  void note_withdrawal() noexcept {
    if (!result_) return;
    counted_ = false;
    if (tag_ == stream_end) endpoint_->stream_writer().on_finish_cancelled();
  }

  void on_cancel() noexcept override {
    if (result_) return;
    endpoint_->session().cancel(*this, why_cancelled());
    note_withdrawal();
  }

  [[nodiscard]] std::uint64_t progress() const noexcept override { return bytes_streamed(); }

  void on_stalled() noexcept override {
    if (result_) return;
    endpoint_->session().give_up(*this, why_cancelled());
    note_withdrawal();
  }

  void on_unobserved() noexcept override {
    const Error& error = this->outcome().error();
    if (!is_message()) return;
    if (in_stream()) endpoint_->stream_writer().on_dropped_write_failed(error);
    // A send that its owner cancelled does not count as a lost message.
    if (error.code() == Errc::cancelled) return;
    endpoint_->on_dropped_send_failed(error, counted_ && !rejected());
    endpoint_->fail_next_flush(error.within("a send whose future was dropped failed"));
  }

  std::shared_ptr<EndpointState> endpoint_;
  Payload payload_;
  Buffer header_;
  std::unique_ptr<Scatter> scatter_;
  Tag tag_;
  LaneId lane_id_;
  std::uint64_t size_;
  bool is_handlers_flush_;
  std::optional<Result<void>> result_;
  std::optional<std::uint64_t> quota_taken_;
  bool lingered_ = false;
  bool counted_ = false;  ///< Whether the session counts this send as unconfirmed.
};

/// Any thread. Sends `contents`, which points into `payload`: at once if possible, and otherwise
/// through a `SendOperation`.
template <class Payload, class E = SendError<Payload>>
Future<void, E> send_owned(EndpointState& endpoint, const Contents& contents, Payload&& payload,
                           std::unique_ptr<Scatter> scatter = {}) {
  if (endpoint.send_now(contents)) [[likely]] {
    const Payload dropped = std::forward<Payload>(payload);
    return ready_future<void, E>(endpoint.loop());
  }
  return SendOperation<Payload, E>::create(endpoint, Outgoing::Kind::message, contents,
                                           std::forward<Payload>(payload), 0, std::move(scatter));
}

/// Any thread. Copies the payload, which must be a single part, and queues a send of the copy.
inline Future<void> queue_copy(EndpointState& endpoint, Contents contents) {
  auto copy = try_copy_of(contents.payload);
  if (!copy) return ready_future<void>(endpoint.loop(), copy.error());
  contents.payload = copy->bytes();
  return SendOperation<Bytes, Error>::create(endpoint, Outgoing::Kind::message, contents,
                                             std::move(*copy).freeze(), contents.size);
}

inline Future<void> send_copied(EndpointState& endpoint, const Contents& contents) {
  return endpoint.send_now(contents) ? ready_future<void>(endpoint.loop())
                                     : queue_copy(endpoint, contents);
}

}  // namespace ferry::detail
