#include "actors/endpoint/methods/item_receiver.hpp"

#include "actors/endpoint/active/call.hpp"
#include "actors/endpoint/methods/stream_window.hpp"

namespace ferry::detail {

/// The wait for a stream's next message, or for its status.
class ItemReceiver::Refill final : public Operation<void>, public Receive {
 public:
  explicit Refill(ItemReceiver& owner)
      : Operation(owner.executor()), Receive(Form::parcel, {}, {}), owner_(owner) {}

  void post() noexcept {
    pattern_ = owner_.tag_;
    in_mailbox_ = true;
    mailbox().post(*this, &owner_.endpoint_->source());
  }

  [[nodiscard]] bool has_matched() const noexcept { return in_mailbox_ && !posted(); }

  using Receive::has_all_arrived;

  /// A message that it had matched goes back to its place.
  void withdraw() noexcept {
    static const Error withdrawn(Errc::cancelled, "the wait for an item was given up");
    if (std::exchange(in_mailbox_, false)) mailbox().abandon(*this, withdrawn);
  }

  void end(const Result<void>& outcome) noexcept {
    if (owner_.waiting_ == this) owner_.waiting_ = nullptr;
    store(outcome);
    mark_done(false);
  }

  bool try_finish() noexcept override {
    EndpointState& endpoint = *owner_.endpoint_;
    Link* link = endpoint.link();
    Buffer items;
    const auto take = [&] {
      return link->await_frame() && endpoint.session().try_receive_items(*link, owner_.tag_, items);
    };
    if (link == nullptr || !mailbox().retry_directly(*this, take)) return false;
    in_mailbox_ = false;
    // It comes after every message that the mailbox has seen.
    const Envelope envelope{endpoint.source().id(), owner_.tag_, ~std::uint64_t{0}, items.size()};
    owner_.accept(envelope, {}, std::move(items));
    return done();
  }

  [[nodiscard]] std::string waits_for() const override {
    return fmt::format("the next {} of {} from {}", owner_.is_of_requests() ? "request" : "reply",
                       describe_id(owner_.method_), owner_.endpoint_->peer_text());
  }

 private:
  [[nodiscard]] Mailbox& mailbox() const noexcept { return owner_.endpoint_->worker().mailbox(); }

  void finish(Tag /*tag*/, Buffer& data) noexcept override {
    in_mailbox_ = false;
    owner_.accept(envelope_, label_ ? std::move(label_->header) : Buffer(), std::move(data));
  }

  void fail(const Error& error) noexcept override {
    if (std::exchange(in_mailbox_, false)) owner_.on_receive_failed(error);
  }

  void on_cancel() noexcept override {
    withdraw();
    end(cancel_error("the wait for " + waits_for()));
  }
  void on_abandon() noexcept override { on_cancel(); }

  ItemReceiver& owner_;  ///< The future's claim keeps it alive until this has ended.
  bool in_mailbox_ = false;
};

std::shared_ptr<ItemReceiver> ItemReceiver::create(EndpointState& endpoint, Tag method,
                                                   CallSide side, typed::ReaderState& reader) {
  auto receiver = std::make_shared<ItemReceiver>(endpoint, method, side);
  receiver->self_ = receiver;
  reader.reset(receiver.get());
  return receiver;
}

ItemReceiver::ItemReceiver(EndpointState& endpoint, Tag method, CallSide side)
    : ItemSource(endpoint.loop()),
      endpoint_(endpoint.shared_from_this()),
      method_(method),
      side_(side),
      handle_(endpoint.handle()) {}

void ItemReceiver::open(std::uint64_t id) {
  tag_ = call_stream_tag(id);
  endpoint_->source().open_call_stream(id);
  if (is_of_requests()) grant();
}

Future<void> ItemReceiver::refill(bool alone) {
  auto* refill = new Refill(*this);
  if (executor().can_call()) [[likely]] {
    endpoint_->loop().preempt_if_overdue();
    begin(*refill, alone);
  } else {
    const Loop::Borrowed borrowed(executor());
    refill->start([this, refill, alone] { begin(*refill, alone); });
  }
  return future_of(*refill);
}

void ItemReceiver::begin(Refill& refill, bool alone) noexcept {
  if (!alone && claims() != 1) {
    return refill.end(
        Error(Errc::invalid_argument,
              "next() was called while the future of an earlier next() still exists"));
  }
  interruption.reset();
  if (status || items.left() > 0) return refill.end({});
  waiting_ = &refill;
  if (!loss_ && !has_all() && !closed_) refill.post();
  if (waiting_ != nullptr) conclude();
}

void ItemReceiver::accept(const Envelope& envelope, Buffer header, Buffer payload) noexcept {
  if (endpoint_->source().items_lost_before(envelope))
    return on_receive_failed({Errc::protocol_error, "an item of the stream was lost"});
  ++messages_;
  taken_ += cost_in_window(header.size() + payload.size());
  if (taken_ - reported_ >= call_stream_window / 4) grant();
  items = {std::move(header), std::move(payload)};
  if (items.left() > 0) return waiting_->end({});
  has_end_ = is_of_requests();
  settle(has_end_ ? Result<void>() : Error(Errc::protocol_error, "a stream's message is empty"));
}

void ItemReceiver::on_receive_failed(const Error& error) noexcept {
  loss_ = error;
  conclude();
}

void ItemReceiver::on_call_ended(const Result<std::uint64_t>& outcome) noexcept {
  outcome_ = outcome;
  stop();
  if (waiting_ != nullptr) conclude();
  if (is_of_requests()) close();
}

// For a reader that waits, and has found no whole message.
void ItemReceiver::conclude() noexcept {
  // A good status follows the messages, so one that is still to be read has matched already.
  // After a failure the sender may never finish one, so only one that has all arrived is awaited.
  if (!outcome_ || (waiting_->has_matched() && (*outcome_ || waiting_->has_all_arrived()))) return;
  waiting_->withdraw();
  if (!*outcome_) return settle(outcome_->error());
  if (has_all()) return settle({});
  settle(loss_.value_or(Error(Errc::protocol_error, "the stream's status has a wrong count")));
}

// This may run inside the mailbox.
void ItemReceiver::settle(const Result<void>& ending) noexcept {
  status = ending;
  executor().defer([self = shared_from_this()] { self->close(); });
  waiting_->end({});
}

void ItemReceiver::grant() noexcept {
  reported_ = taken_;
  const std::uint64_t limit = taken_ + call_stream_window;
  endpoint_->session().send_call_frame(FrameKind::stream_window, tag_.value(), bytes_of(limit));
}

Error ItemReceiver::reject(const Error& reason) noexcept {
  Error named = reason.within(
      fmt::format("in a stream of {} with {}", describe_id(method_), endpoint_->peer_address()));
  status = named;
  items = {};
  executor().submit([self = shared_from_this()] { self->close(); });
  return named;
}

void ItemReceiver::on_unused() noexcept {
  const Ref<Executor> loop(executor());
  loop->submit([self = std::move(self_)] { self->close(); });
}

void ItemReceiver::close() noexcept {
  if (std::exchange(closed_, true)) return;
  endpoint_->worker().mailbox().close_call_stream(endpoint_->source(), tag_.value());
  // A handler that ends drops its reader first. The caller should then see how it has ended.
  constexpr std::chrono::milliseconds time_to_end{10};
  if (is_of_requests() && !outcome_ && !has_end_)
    executor().start(*this, Clock::now() + time_to_end);
  if (call_.valid() && call_.ready()) static_cast<void>(take_result(call_));
  call_ = {};
  handle_.reset();
}

void ItemReceiver::expire() noexcept {
  endpoint_->session().send_call_frame(FrameKind::stop_stream, tag_.value());
}

Error typed::no_item(ItemSource& source, const Result<void>& refilled) {
  if (!refilled) {
    // A future that was refused has never had the source to itself.
    if (refilled != Errc::invalid_argument) source.interruption = refilled.error();
    return refilled.error();
  }
  if (source.status && !*source.status) return source.status->error();
  return {Errc::end_of_stream, "the stream has no more items"};
}

Result<void> typed::status_of(const ItemSource& source) {
  if (source.claims() == 0 && source.interruption) return *source.interruption;
  if (source.claims() == 0 && source.status) return *source.status;
  return Error(Errc::invalid_argument, "the stream has no status until next() has failed");
}

}  // namespace ferry::detail
