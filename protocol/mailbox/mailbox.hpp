#pragma once

#include <memory>
#include <unordered_map>

#include "core/memory/buffer.hpp"
#include "protocol/mailbox/handler_table.hpp"
#include "protocol/mailbox/matches.hpp"
#include "protocol/mailbox/misread_messages.hpp"
#include "protocol/mailbox/snapshot.hpp"

namespace ferry::detail {

/// The error of a receive that `Mailbox::give_up` ends.
inline Error stalled_error(const std::string& subject) {
  return {Errc::timed_out,
          subject + " timed out: its message has stopped coming, and stays in its place"};
}

/// Matches one worker's messages with its receives: the earliest receive takes the earliest
/// message. It does no I/O and reads no clock.
class Mailbox final : Matches::Queues, Immovable {
 public:
  /// A message that has the wrong size for its receive is kept up to `largest_kept`, so that it can
  /// be put back if nobody looks at the error. `copier` is needed for device memory alone.
  explicit Mailbox(std::uint64_t largest_kept, DeviceCopier* copier = nullptr) noexcept
      : matches_(*this, largest_kept, copier) {}

  // For the application's side.

  /// `from` is null for any source.
  [[gnu::always_inline]] void post(Receive& receive, Source* from) noexcept {
    receive.from_ = from != nullptr ? from : &anyone_;
    posted_.number(receive);
    if (!unclaimed_.empty() || !misread_.empty() || receive.from_->ending_) return seek(receive);
    wait(receive);
  }

  /// Whether a receive that is made now would get a message under `tag` that arrives now, and could
  /// end with it. The message can then skip the mailbox, with `count_direct`.
  [[gnu::always_inline]] bool is_first_for(const Source& from, const TagPattern& pattern,
                                           Tag tag) noexcept {
    if (!accepts(pattern, tag) || !from.matched_.empty() || !misread_.empty() ||
        posted_.find(from.id(), tag) != nullptr) [[unlikely]] {
      return false;
    }
    return !has_unclaimed(from, pattern);
  }

  /// Returns the message's order, which `put_back` needs.
  std::uint64_t count_direct(Source& from) noexcept {
    from.count_received();
    return ++last_arrival_;
  }

  /// Lets the newest posted receive take a message that skips the mailbox, as if it were made now.
  /// `take()` must end the receive and return true, or do nothing.
  template <class Take>
  bool retry_directly(Receive& receive, Take take) noexcept {
    if (!receive.posted() || !posted_.is_newest(receive)) return false;
    posted_.remove(receive);
    if (take()) return true;
    wait(receive);
    return false;
  }

  /// Like `post`, for the reply to a call. Each call must have a higher tag than the one before.
  /// Replies mostly come in that order, so these receives wait in a plain list, and are posted only
  /// when a reply overtakes them or needs more than `try_reply` does.
  void expect_reply(Receive& receive, Source& from) noexcept {
    receive.from_ = &from;
    posted_.number(receive);
    if (from.ending_) return receive.fail(*from.ending_);
    receive.in_calls_ = true;
    from.calls_.push_back(receive);
  }

  /// For a receive of the form `discard`.
  void post_discard(Receive& receive, Source* from) noexcept;

  /// Discards the messages of a call's stream: those that wait, and those that come later.
  void close_call_stream(Source& source, std::uint64_t stream) noexcept;

  /// Receives the message that a probe reserved. Its ticket is its envelope's order.
  void post_reserved(Receive& receive, Source& from, std::uint64_t ticket) noexcept;
  void unreserve(std::uint64_t ticket) noexcept;
  void reject(std::uint64_t ticket, const Error& reason) noexcept;

  /// Fails `receive` with `reason`, unless it has matched.
  void cancel(Receive& receive, const Error& reason) noexcept;

  /// The same for a receive whose result nobody wants; what it has matched goes back to its place.
  void abandon(Receive& receive, const Error& reason) noexcept {
    receive.posted() || receive.in_calls_ ? cancel(receive, reason)
                                          : matches_.abandon(receive, reason);
  }

  /// The same for one whose payload has stopped coming, and which keeps its buffer. False, with
  /// nothing changed, if hardware may still write that.
  [[nodiscard]] bool give_up(Receive& receive, const Error& reason) noexcept {
    return matches_.give_up(receive, reason);
  }

  /// Returns a message that was received but never seen to its place.
  void put_back(Source& source, const Envelope& envelope, Buffer data,
                LabelPtr label = nullptr) noexcept;

  [[nodiscard]] bool has_receives() const noexcept { return !posted_.empty(); }

  /// Notes the receives and the messages of one source, or the receives for any.
  void add_to_snapshot(const Source* from, Snapshot& snapshot) const;

  /// Names the tags whose messages from `source` take the most memory.
  [[nodiscard]] static std::string largest_holders(const Source& source);

  /// Whether anything but parts of its stream waits, which only its endpoint can read.
  [[nodiscard]] static bool has_messages_for_worker(const Source& source) noexcept;

  // For whoever calls the handlers. Calls, and active messages whose id has a handler, wait in one
  // queue for each lane of each source, in send order.

  /// Messages that were waiting for a receive go to the new handler. Returns the old one.
  std::shared_ptr<Handler> set_handler(Tag id, HandlerTable::Entry entry);
  [[nodiscard]] HandlerTable& handlers() noexcept { return handlers_; }

  /// A small message for a handler skips those queues while they are empty, and needs no record of
  /// its own. `hand(Parcel&)` is called for each such message until it returns false, and that one
  /// and the rest join the queue.
  template <class Hand>
  void take_express(Source& source, Hand hand) noexcept {
    std::size_t taken = 0;
    for (; taken < source.express_.size() && hand(source.express_[taken]); ++taken)
      source.count_received();
    if (taken < source.express_.size()) requeue_express(source, taken);
    source.express_.clear();
  }

  // Each of these takes a message out of the queue.

  /// For a complete message.
  static Parcel take(Arrival& arrival) noexcept;

  /// Reserves the message as a probe would. Putting it back afterwards rejects it.
  void reserve_for_handler(Arrival& arrival) noexcept;

  /// For a message whose handler has been removed.
  void leave_to_receives(Arrival& arrival) noexcept;

  /// Destroys the message. A sender that still has the payload is told `reason`.
  static void drop(Arrival& arrival, const Error& reason) noexcept;

  // For a peer's side.

  /// Gives a whole, plain, tagged message straight to a posted receive. If false, nothing has
  /// changed.
  [[gnu::always_inline]] bool try_deliver(Source& source, Tag tag,
                                          std::span<const std::byte> payload) noexcept {
    auto* receive = static_cast<Receive*>(posted_.find(source.id(), tag));
    if (receive == nullptr) return false;
    if (!source.matched_.empty()) [[unlikely]] {
      if (receive->form_ >= Receive::Form::parcel || !Matches::may_finish(source, *receive, tag))
        return false;
    }
    Buffer data;
    if (receive->fits(payload.size())) {
      const Slice& target = Access::state(receive->buffer_);
      if (is_device_memory(target)) [[unlikely]] {
        return false;
      }
      copy_bytes(target.bytes.data(), payload);
    } else if (receive->form_ >= Receive::Form::parcel || !copy_into(data, payload)) {
      return false;
    }
    posted_.remove(*receive);
    receive->envelope_ = {source.id(), tag, ++last_arrival_, payload.size()};
    receive->finish(tag, data);
    source.count_received();
    return true;
  }

  /// The same for a reply.
  [[gnu::always_inline]] bool try_reply(Source& source, Tag tag,
                                        std::span<const std::byte> payload) noexcept {
    auto* receive = static_cast<Receive*>(source.calls_.front());
    Buffer data;
    if (receive == nullptr || receive->pattern_.tag() != tag || !copy_into(data, payload))
      return false;
    leave_calls(*receive);
    receive->envelope_ = {source.id(), tag, ++last_arrival_, payload.size()};
    receive->finish(tag, data);
    return true;
  }

  /// Sets an active message aside for `take_express`. If false, nothing has changed.
  [[gnu::always_inline]] bool try_express(Source& source, Tag tag,
                                          std::span<const std::byte> payload,
                                          LabelPtr& label) noexcept {
    Buffer data;
    if (source.handlers_are_behind || source.express_.size() == most_express ||
        handlers_.find(tag) == nullptr || !copy_into(data, payload)) [[unlikely]] {
      return false;
    }
    if (source.express_.empty()) source.host_->on_message_for_handler();
    source.express_.emplace_back(Envelope{source.id(), tag, ++last_arrival_, payload.size()},
                                 std::move(data), std::move(label));
    return true;
  }

  /// Whether at least `count` of the messages that wait for `take_express` are calls.
  [[nodiscard]] static bool has_express_calls(const Source& source, std::size_t count) noexcept {
    for (const Parcel& parcel : source.express_) {
      if (parcel.label && parcel.label->call != 0 && --count == 0) return true;
    }
    return false;
  }

  /// Whether the handlers should get their turn before more messages arrive.
  [[nodiscard]] static bool express_is_full(const Source& source) noexcept {
    return source.express_.size() == most_express;
  }

  void arrive(Source& source, Tag tag, std::uint64_t size,
              std::unique_ptr<Arrival> arrival) noexcept;

  /// Fails the receive, if any, that would have matched a message which was refused at once.
  void refuse_arrival(Source& source, Tag tag, const Error& reason) noexcept;

  /// Starts fetching an announced message that no receive has asked for. False without memory.
  static bool prefetch(Arrival& arrival) noexcept;

  /// The payload has begun to move, so a cancel no longer withdraws the message.
  void firm_up(Arrival& arrival) noexcept { matches_.firm_up(arrival); }

  /// Lets the receives that are held end, as if every match of `source` were firm.
  void stop_holding(Source& source) noexcept { matches_.stop_holding(source); }

  /// The payload is in its target. This may destroy `arrival`.
  void landed(Arrival& arrival) noexcept { matches_.landed(arrival); }

  /// Destroys a message whose payload will not come. A receive that had matched it gets the
  /// message that it would have got without it.
  void withdraw(Arrival& arrival) noexcept;

  /// Call it before withdrawing a message that its sender has not cancelled.
  static void note_loss(const Arrival& arrival) noexcept;

  /// Fails the receives that wait for `source`, and later ones that find nothing. Its complete
  /// messages stay receivable.
  void end(Source& source, const Error& ending) noexcept;

  /// Destroys every message of a source that has ended.
  void discard(Source& source) noexcept;

  /// The same as `end`, for any-source receives.
  void end_any_source(const Error& ending) noexcept { end(anyone_, ending); }

 private:
  /// Express messages are not charged to the budget, so a source may have only this many.
  static constexpr std::size_t most_express = 32;

  void requeue_express(Source& source, std::size_t first) noexcept;
  [[gnu::always_inline]] void wait(Receive& receive) noexcept {
    posted_.add(receive, receive.from_->id(), receive.pattern_, receive.from_->receives_);
  }

  [[gnu::always_inline]] bool has_unclaimed(const Source& from,
                                            const TagPattern& pattern) noexcept {
    if (unclaimed_.empty()) [[likely]] {
      return false;
    }
    return unclaimed_.find(from.id(), pattern) != nullptr;
  }

  static void leave_calls(Receive& receive) noexcept {
    PostedReceives::SourceList::remove(receive);
    receive.in_calls_ = false;
  }
  void post_calls(Source& source, std::uint64_t last) noexcept;

  void seek(Receive& receive) noexcept override;
  void offer(Arrival& arrival) noexcept override;
  bool divert(Arrival& arrival) noexcept;
  void reserve(Arrival& arrival) noexcept;
  void claim(Receive& receive, Arrival& arrival) noexcept;
  [[nodiscard]] Arrival* find_unclaimed(const Receive& receive) noexcept;
  void take_unclaimed(Arrival& arrival) noexcept;
  void leave_unclaimed(Arrival& arrival, bool misread) noexcept;
  static void throw_away(Receive& discard, Arrival& arrival) noexcept;
  static void throw_away(Arrival& arrival) noexcept;
  static Error withdrawn_error();
  Receive* destroy(Arrival& arrival) noexcept;

  Matches matches_;
  HandlerTable handlers_;
  PostedReceives posted_;
  UnclaimedMessages unclaimed_;
  MisreadMessages misread_;
  std::unordered_map<std::uint64_t, Arrival*> reserved_;
  Source anyone_{any_source};
  std::uint64_t last_arrival_ = 0;
};

}  // namespace ferry::detail
