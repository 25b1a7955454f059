#include "actors/endpoint/methods/item_sender.hpp"

#include "actors/endpoint/messages/send_operation.hpp"
#include "actors/endpoint/methods/stream_window.hpp"

namespace ferry::detail {
namespace {

/// Batches double from the first size to the second, so that a short burst is not held back.
constexpr std::size_t first_item_batch = 256;
constexpr std::size_t largest_item_batch = std::size_t{8} << 10;

Bytes view_of(std::span<std::byte> bytes) noexcept { return Access::make<Bytes>(Slice({}, bytes)); }

}  // namespace

/// A write that waits for the loop or for the window.
class ItemSender::Write final : public Operation<void>, public ListNode<Write> {
 public:
  Write(ItemSender& sender, const typed::Encoder& item)
      : Operation(sender.loop_),
        header(Buffer::copy_of(item.header())),
        payload(typed::owned(item.payload())),
        sender_(sender.shared_from_this()),
        copied_(item.written().size()) {
    ++sender.waiting_count_;
    sender.waiting_bytes_ += copied_;
  }

  void end(const Result<void>& outcome) noexcept {
    unlink();
    --sender_->waiting_count_;
    sender_->waiting_bytes_ -= copied_;
    store(outcome);
    mark_done(false);
  }

  [[nodiscard]] std::string waits_for() const override {
    return fmt::format("{} at {} to {}",
                       sender_->side_ == CallSide::caller ? "the handler" : "the caller",
                       sender_->endpoint_->peer_text(),
                       sender_->limit_ == 0 ? "start" : "read the stream's earlier items");
  }

  [[nodiscard]] bool is_dropped() const noexcept { return dropped_; }

  Buffer header;
  Bytes payload;

 private:
  void on_cancel() noexcept override {
    const auto sender = sender_;
    const Error reason = cancel_error("the write, which waited for " + waits_for() + ",");
    const bool unseen = dropped_;
    end(reason);
    unseen ? sender->fail(reason) : sender->run();
  }
  void on_abandon() noexcept override { dropped_ = true; }

  std::shared_ptr<ItemSender> sender_;
  std::uint64_t copied_;
  bool dropped_ = false;
};

void ItemSender::open(std::uint64_t id, Function<void(const Error&)> fail_call) {
  tag_ = call_stream_tag(id);
  fail_call_ = std::move(fail_call);
  if (side_ == CallSide::handler) limit_ = call_stream_window;
  endpoint_->item_senders().add(id, *this);
}

Future<void> ItemSender::write(const typed::Encoder& item) {
  if (const auto& failure = item.failure()) [[unlikely]] {
    return refuse(*failure);
  }
  if (loop_.enter()) [[likely]] {
    // A task that computes between its writes never has to wait. Its items would then not leave,
    // and neither a cancel nor its deadline would reach it.
    loop_.preempt_if_overdue();
    if (try_write(item)) return ready_future<void>(loop_);
  } else if (const Loop::Borrowed borrowed(loop_); borrowed && try_write(item)) {
    return ready_future<void>(loop_);
  }
  return queue(item);
}

bool ItemSender::try_write(const typed::Encoder& item) noexcept {
  if (refusal_ || finished_ || !waiting_.empty() || !has_room()) return false;
  const Part bytes = item.written();
  if (!item.has_attachment() &&
      (batched_ + bytes.size() <= batch_room_ || joins_batch(bytes.size()))) [[likely]] {
    copy_bytes(batch_.data() + batched_, bytes);
    batched_ += bytes.size();
  } else {
    send_alone(item);
  }
  return true;
}

[[gnu::noinline]] void ItemSender::send_alone(const typed::Encoder& item) noexcept {
  send_batch();
  send(item.header(), item.payload());
}

// Starts a batch, unless the item is the first of a burst, or comes too long after the last. A
// task that writes without a pause is suspended every few hundred items, and its burst goes on.
[[gnu::noinline]] bool ItemSender::joins_batch(std::size_t size) noexcept {
  if (!loop_.in_turn() || loop_.closed() || size > largest_item_batch / 2) return false;
  loop_.at_turn_end(*this);
  std::size_t last_room = batch_room_;
  if (!std::exchange(has_written_, true)) {
    last_room = loop_.turn_number() == last_turn_ + 1 ? room_to_resume_ : 0;
    if (last_room == 0) return false;
  }
  send_batch();
  if (!loop_.is_soon_after(last_batch_at_)) return false;
  batch_room_ = std::clamp(2 * std::max(last_room, size), first_item_batch, largest_item_batch);
  if (batch_.size() < batch_room_) batch_.resize(batch_room_);
  return true;
}

void ItemSender::send_batch() noexcept {
  batch_room_ = 0;
  if (batched_ > 0) send({}, view_of({batch_.data(), std::exchange(batched_, 0)}));
}

Future<void> ItemSender::queue(const typed::Encoder& item) {
  const Settings& settings = endpoint_->worker().context().settings();
  if (waiting_count_ >= settings.send_queue_length || waiting_bytes_ >= settings.send_queue_bytes) {
    return refuse(make_error(Errc::queue_full,
                             "the writes that wait for a stream to {} are at send_queue_length or "
                             "send_queue_bytes; await each write",
                             endpoint_->peer_address()));
  }
  auto* write = new Write(*this, item);
  write->start([self = shared_from_this(), write] {
    if (self->refusal_) return write->end(*self->refusal_);
    if (self->finished_) return write->end(Error(Errc::closed, "the stream has been finished"));
    self->waiting_.push_back(*write);
    self->run();
  });
  return future_of(*write);
}

// The writer may not look at the result, and the reader must not see a stream with a gap.
Future<void> ItemSender::refuse(const Error& reason) {
  loop_.submit([self = shared_from_this(), reason] { self->fail(reason); });
  return ready_future<void>(loop_, reason);
}

void ItemSender::send(Part header, const Bytes& payload) noexcept {
  sent_ += cost_in_window(header.size() + payload.size());
  ++messages_;
  if (endpoint_->session().try_send(Contents(tag_, Access::state(payload), header))) return;
  Bytes kept = typed::owned(payload);
  const Contents contents(tag_, Access::state(kept), header);
  Send& send = sends_.emplace_back();
  send.owner = this;
  send.cost = cost_of(header.size() + payload.size());
  endpoint_->item_senders().unsent += send.cost;
  send.place = std::prev(sends_.end());
  send.sending = SendOperation<Bytes, Error>::send_here(*endpoint_, contents, std::move(kept));
  send.watch(operation_of(send.sending), loop_);
}

// Past this limit, each stream may have only one message that the peer has not taken.
bool ItemSender::endpoint_has_room() const noexcept {
  return endpoint_->item_senders().unsent <
         endpoint_->worker().context().settings().send_queue_bytes;
}

void ItemSender::forget(Send& send) noexcept {
  endpoint_->item_senders().unsent -= send.cost;
  sends_.erase(send.place);
}

void ItemSender::on_sent(Send& send) noexcept {
  const auto alive = shared_from_this();
  const Result<void> sent = take_result(send.sending);
  forget(send);
  sent ? run() : fail(sent.error());
}

void ItemSender::run() noexcept {
  if (refusal_) return;
  const bool in_burst = batch_room_ > first_item_batch && loop_.is_soon_after(last_batch_at_);
  room_to_resume_ = in_burst ? batch_room_ : 0;
  last_turn_ = loop_.turn_number();
  has_written_ = false;
  send_batch();
  while (!waiting_.empty() && has_room()) {
    Write& write = *waiting_.front();
    send(write.header.bytes(), write.payload);
    write.end({});
  }
  if (!finished_ || !waiting_.empty()) return;
  // A stream of requests ends with an empty message, and one of replies with the call.
  if (side_ == CallSide::caller && limit_ > 0 && !std::exchange(end_sent_, true)) send({}, {});
  if (sends_.empty()) finish_all<std::uint64_t>(draining_, messages_);
}

void ItemSender::on_window(std::uint64_t limit) noexcept {
  limit_ = std::max(limit_, limit);
  if (!waiting_.empty() || finished_) loop_.schedule(*this);
}

void ItemSender::on_stop() noexcept {
  if (side_ != CallSide::caller) return;
  endpoint_->item_senders().remove(tag_.value(), *this);
  loop_.defer([self = shared_from_this()] {
    self->close(make_error(Errc::cancelled, "the handler at {} no longer reads the requests",
                           self->endpoint_->peer_text()));
  });
}

// A write that somebody awaits reports its own failure.
void ItemSender::on_closing() noexcept {
  send_batch();
  waiting_.for_each([this](const Write& write) {
    if (!write.is_dropped()) return;
    endpoint_->on_dropped_send_failed(
        make_error(Errc::closed, "the connection was closed while a write waited for {}",
                   write.waits_for()),
        false);
  });
}

void ItemSender::finish() {
  loop_.submit([self = shared_from_this()] {
    self->finished_ = true;
    self->run();
  });
}

void ItemSender::on_dropped() noexcept {
  if (side_ != CallSide::caller) return;
  loop_.submit([self = shared_from_this()] {
    if (self->finished_) return;
    self->fail({Errc::cancelled, "the call was cancelled: its Writer was dropped before finish()"});
  });
}

Future<std::uint64_t> ItemSender::drain() {
  // It goes behind the writes that are still in the inbox.
  const auto begin = [self = shared_from_this()](Pending<std::uint64_t>& wait) {
    if (self->refusal_) return wait.finish(*self->refusal_);
    self->draining_.push_back(wait);
    self->finished_ = true;
    self->run();
  };
  return launch<Pending<std::uint64_t>>(loop_, begin, "the delivery of the stream's last items");
}

void ItemSender::fail(const Error& reason) noexcept {
  if (refusal_) return;
  const auto fail_call = std::move(fail_call_);
  // What was written before is still delivered, if it can leave at once.
  send_batch();
  close(reason);
  if (fail_call) fail_call(reason);
}

void ItemSender::close(const Error& reason) noexcept {
  if (refusal_) return;
  refusal_ = reason;
  fail_call_ = {};
  Job::unlink();
  batch_ = std::vector<std::byte>();
  batched_ = batch_room_ = 0;
  endpoint_->item_senders().remove(tag_.value(), *this);
  while (!sends_.empty()) {
    Send& send = sends_.back();
    send.unwatch();
    send.sending.cancel();
    ignore(std::move(send.sending));
    forget(send);
  }
  while (Write* write = waiting_.front()) write->end(reason);
  finish_all<std::uint64_t>(draining_, reason);
}

void ItemSenders::remove(std::uint64_t id, const ItemSender& sender) noexcept {
  const auto found = senders_.find(id);
  if (found != senders_.end() && found->second == &sender) senders_.erase(found);
}

bool ItemSenders::on_frame(const FrameHead& head, Part body) noexcept {
  const bool stops = static_cast<FrameKind>(head.kind) == FrameKind::stop_stream;
  std::uint64_t limit = 0;
  if (!stops && !take_fields(body, limit)) return false;
  if (const auto found = senders_.find(head.word); found != senders_.end())
    stops ? found->second->on_stop() : found->second->on_window(limit);
  return true;
}

void ItemSenders::on_closing() noexcept {
  for (const auto& [id, sender] : senders_) sender->on_closing();
}

void ItemSenders::send_batches() noexcept {
  for (const auto& [id, sender] : senders_) sender->send_batch();
}

}  // namespace ferry::detail
