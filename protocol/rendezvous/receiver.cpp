#include "protocol/rendezvous/receiver.hpp"

#include <algorithm>

#include "core/config/units.hpp"
#include "core/diagnostics/error.hpp"
#include "ferry/limits.hpp"
#include "protocol/failure.hpp"

namespace ferry::detail {
namespace {

/// A turn of the loop starts no more copies once it has pulled this much.
constexpr std::size_t pulled_per_turn = std::size_t{1} << 20;

/// How soon a sender hears of arrivals without a flush, and so stops counting them as unconfirmed.
constexpr std::chrono::milliseconds ack_delay{50};

/// How long a receive is held for an earlier match whose sender neither sends nor cancels.
constexpr std::chrono::seconds longest_hold{1};

/// How long a budget has to be full, with nothing taken from it, before the log says so.
constexpr std::chrono::seconds stall_before_warning{3};

/// Reads a tag's scope and the label off the front of `body`. False if they are malformed.
[[gnu::always_inline]] inline bool take_label(const FrameHead& head, Part& body, Tag& tag,
                                              LabelPtr& label) noexcept {
  LabelFields fields{};
  if (!take_fields(body, fields) || fields.scope > static_cast<std::uint8_t>(Space::stream))
      [[unlikely]] {
    return false;
  }
  tag = tag_of(head, fields.scope);
  if (fields.layout == Layout::plain && fields.header_size == 0 && fields.call == 0 &&
      fields.from_device == 0 && fields.routing == Routing())
    return true;

  const Space space = Spaces::of(tag);
  const bool known =
      fields.layout == Layout::plain ||
      (space == Space::tags ? fields.layout == Layout::multipart || fields.layout == Layout::tensor
                            : space == Space::reply && fields.layout == Layout::failure);
  if ((space == Space::tags && fields.call != 0) ||
      fields.routing.delivery() > Delivery::high_priority) [[unlikely]] {
    return false;
  }
  if (!known || fields.header_size > std::min(body.size(), max_header_size)) [[unlikely]] {
    return false;
  }
  label = std::make_unique_for_overwrite<Label>();
  label->layout = fields.layout;
  label->routing = fields.routing;
  label->from_device = fields.from_device != 0;
  label->call = fields.call;
  if (fields.header_size > 0) label->header = Buffer::copy_of(body.first(fields.header_size));
  body = body.subspan(fields.header_size);
  return true;
}

}  // namespace

Receiver::Receiver(Wire& wire, Movers& movers, SessionHost& host, const Setting& setting) noexcept
    : wire_(wire),
      movers_(movers),
      host_(host),
      mailbox_(setting.mailbox),
      source_(setting.source),
      largest_message_(setting.largest_message),
      has_lanes_(setting.agreement.has_lanes()),
      peer_on_this_host_(wire.link().shares_files()),
      credit_(setting.budgets, host, setting.agreement),
      prefetcher_(credit_, host, setting.fetch_grace),
      wants_ack_timer_(has_lanes_) {
  source_.keeper = this;
}

bool Receiver::keep(Tag tag, Part payload, std::uint64_t cost, LabelPtr label,
                    Payer payer) noexcept {
  auto copy = try_copy_of(payload);
  if (!copy) return false;
  Charge charge = credit_.hold_bytes(LaneId::of(tag, label.get()), cost, payer);
  mailbox_.arrive(
      source_, tag, payload.size(),
      std::make_unique<ChargedArrival>(std::move(*copy), std::move(label), std::move(charge)));
  if (source_.is_holding()) host_.request_turn();
  return true;
}

std::unique_ptr<Arrival> Receiver::keep(Tag tag, Buffer payload, LabelPtr label) noexcept {
  const std::uint64_t cost = cost_of(payload.size() + (label ? label->header.size() : 0));
  Charge charge = credit_.hold_bytes(LaneId::of(tag, label.get()), cost, Payer::connection);
  return std::make_unique<ChargedArrival>(std::move(payload), std::move(label), std::move(charge));
}

FrameOutcome Receiver::on_other_eager(const FrameHead& head, Part body, Payer payer) noexcept {
  const std::uint64_t cost = cost_of(body.size());
  const bool labelled = static_cast<FrameKind>(head.kind) == FrameKind::eager_labelled;
  Tag tag = tag_of(head, scope_in(head));
  LabelPtr label;
  if ((labelled && !take_label(head, body, tag, label)) || peer_closed_ ||
      !(payer == Payer::connection
            ? credit_.spend_bytes(cost)
            : credit_.spend_bytes(LaneId::of(tag, label.get()), cost, payer))) [[unlikely]] {
    return FrameOutcome::broken;
  }
  const bool express = payer == Payer::connection && Spaces::of(tag) == Space::active &&
                       mailbox_.try_express(source_, tag, body, label);
  if (!express && !keep(tag, body, cost, std::move(label), payer))
    return FrameOutcome::out_of_memory;
  // Its turn comes behind the handlers', so that the credit allows for what they leave waiting.
  count_eager(body.size());
  return Mailbox::express_is_full(source_) ? FrameOutcome::yield : FrameOutcome::go_on;
}

FrameOutcome Receiver::on_announce(const FrameHead& head, Part body, Payer payer) noexcept {
  Announcement announcement{};
  Tag tag;
  LabelPtr label;
  if (peer_closed_ || !take_fields(body, announcement)) return FrameOutcome::broken;
  OfferDescriptor offer = announcement.offer();
  if (!offer.take_tail(body) || !take_label(head, body, tag, label) || !body.empty())
    return FrameOutcome::broken;
  heard_announcement_ = true;
  host_.request_turn();
  if (has_lanes_ && (announcement.flags & Announcement::pushed) != 0)
    return accept_pushed(tag, announcement.size, std::move(label), payer);
  const LaneId lane = LaneId::of(tag, label.get());
  const std::uint64_t count = announcements_for(label ? label->header.size() : 0);
  if (!credit_.spend_announcements(lane, count, payer)) return FrameOutcome::broken;
  if (announcement.size > largest_message_) {
    refuse_arrival(tag, announcement.size);
    return FrameOutcome::go_on;
  }
  RendezvousReceive::Owner& owner = *this;
  auto message = std::make_unique<RendezvousReceive>(owner, wire_, movers_, next_number_++,
                                                     std::move(label), offer);
  message->charge = credit_.hold_announcements(lane, count, payer);
  const bool could_keep = (announcement.flags & Announcement::synchronous) == 0 &&
                          credit_.could_ever_hold(announcement.size);
  could_keep ? prefetcher_.add(*message) : prefetcher_.add_on_demand(*message);
  unsettled_.emplace_hint(unsettled_.end(), message->number, message.get());
  mailbox_.arrive(source_, tag, announcement.size, std::move(message));
  return FrameOutcome::go_on;
}

// Its sender has spent credit on it, as on an eager message, so it gets its memory at once.
FrameOutcome Receiver::accept_pushed(Tag tag, std::uint64_t size, LabelPtr label,
                                     Payer payer) noexcept {
  const std::uint64_t cost = cost_of(size + (label ? label->header.size() : 0));
  const LaneId lane = LaneId::of(tag, label.get());
  if (size == 0 || size > largest_message_ || cost < size ||
      !credit_.spend_bytes(lane, cost, payer))
    return FrameOutcome::broken;
  RendezvousReceive::Owner& owner = *this;
  auto message =
      std::make_unique<RendezvousReceive>(owner, wire_, movers_, next_number_, std::move(label));
  message->envelope.size = size;
  if (!Mailbox::prefetch(*message)) return FrameOutcome::out_of_memory;
  message->charge = credit_.hold_bytes(lane, cost, payer);
  message->expect_chunks();
  unsettled_.emplace_hint(unsettled_.end(), next_number_++, message.get());
  mailbox_.arrive(source_, tag, size, std::move(message));
  return FrameOutcome::go_on;
}

bool Receiver::on_pong() noexcept {
  host_.request_turn();
  return round_trip_.on_pong();
}

void Receiver::refuse_arrival(Tag tag, std::uint64_t size) noexcept {
  const Error reason = make_error(
      Errc::truncated, "a message of {} bytes is past the receiver's max_message_size of {}", size,
      format_size(largest_message_));
  const std::string body = pack(Refusal::rejected) + encode_failure(reason);
  wire_.send_control(FrameKind::decline, next_number_++, std::as_bytes(std::span(body)));
  host_.request_turn();
  mailbox_.refuse_arrival(source_, tag, reason);
}

RendezvousReceive* Receiver::find(std::uint64_t number) const noexcept {
  const auto found = unsettled_.find(number);
  return found != unsettled_.end() ? found->second : nullptr;
}

std::byte* Receiver::landing_place(const FrameHead& head) const noexcept {
  const RendezvousReceive* message = find(head.word);
  return message != nullptr ? message->landing_place(head.size) : nullptr;
}

bool Receiver::on_payload_frame(const FrameHead& head, Part body) noexcept {
  RendezvousReceive* message = find(head.word);
  // A sender that helps with a pull goes on sending chunks until it has heard `taken`.
  if (message == nullptr) {
    return static_cast<FrameKind>(head.kind) == FrameKind::chunk && has_pulled_ &&
           head.word < next_number_;
  }
  if (!message->on_frame(head, body)) return false;
  on_progress(head.word);
  message->is_complete() ? land(*message) : mailbox_.firm_up(*message);
  return true;
}

bool Receiver::on_revoke(std::uint64_t number) noexcept {
  RendezvousReceive* message = find(number);
  if (message == nullptr) return number < next_number_;
  if (!message->can_be_revoked()) return false;
  settle(*message);
  mailbox_.withdraw(*message);
  host_.request_turn();
  return true;
}

void Receiver::on_flush(std::uint64_t count) noexcept {
  flush_count_ = count;
  flush_covers_ = next_number_;
  host_.request_turn();
}

void Receiver::on_close() noexcept {
  peer_closed_ = true;
  on_flush(flush_count_);
}

void Receiver::close() noexcept {
  closing_ = true;
  host_.request_turn();
}

void Receiver::settle(RendezvousReceive& message) noexcept {
  message.stop();
  unsettled_.erase(message.number);
  if (message.number < flush_covers_ || wants_ack_timer_) host_.request_turn();
}

void Receiver::decline(RendezvousReceive& message, Refusal refusal,
                       const std::string& failure) noexcept {
  const std::string body = pack(refusal) + failure;
  wire_.send_control(FrameKind::decline, message.number, std::as_bytes(std::span(body)));
  settle(message);
}

void Receiver::decline_left_over() noexcept {
  while (RendezvousReceive* message = prefetcher_.first_left_over()) {
    decline(*message, Refusal::closing, {});
    Mailbox::note_loss(*message);
    mailbox_.withdraw(*message);
  }
}

void Receiver::land(RendezvousReceive& message) noexcept {
  on_progress(message.number);
  settle(message);
  ++arrived_;
  bytes_arrived_ += message.envelope.size;
  mailbox_.landed(message);
  if (source_.is_holding()) host_.request_turn();
}

void Receiver::keep_advancing(RendezvousReceive& message) noexcept {
  has_pulled_ |= message.is_pulling();
  advancing_.push_back(message);
  host_.request_turn();
}

// Each payload is advanced once. Those that the allowance leaves out go first in the next turn.
void Receiver::advance_payloads() noexcept {
  List<RendezvousReceive> round;
  round.append(advancing_);
  for (std::size_t allowance = pulled_per_turn; allowance > 0 && !round.empty();) {
    RendezvousReceive& message = *round.front();
    advancing_.push_back(message);
    message.advance(allowance);
    if (message.is_complete()) land(message);
  }
  if (round.empty()) return;
  round.append(advancing_);
  advancing_.append(round);
  host_.request_turn();
}

void Receiver::land_withdrawing() noexcept {
  List<RendezvousReceive> round;
  round.append(advancing_);
  while (RendezvousReceive* message = round.front())
    message->is_withdrawing() ? land(*message) : advancing_.push_back(*message);
}

bool Receiver::is_copying_to_device() const noexcept {
  bool any = false;
  advancing_.for_each(
      [&any](const RendezvousReceive& message) { any |= message.is_copying_to_device(); });
  return any;
}

void Receiver::advance(TimePoint now) noexcept {
  prefetcher_.advance(now, flush_covers_, closing_);
  if (closing_) decline_left_over();
  if (!advancing_.empty()) advance_payloads();
  limit_holding(now);
  // Credit and acks give totals, so on a full link they wait here instead of piling up.
  if (!peer_closed_ && wire_.clear()) grant_credit(now);
  if (ack_due() || now >= ack_at_) acknowledge();
  if (now >= ack_at_) ack_at_ = TimePoint::max();
  if (has_lanes_ && ack_at_ == TimePoint::max()) {
    wants_ack_timer_ = acked_.arrived == arrived_;
    if (!wants_ack_timer_) ack_at_ = now + ack_delay;
  }
  watch_for_stall(now);
}

void Receiver::grant_credit(TimePoint now) noexcept {
  // The round trip to a peer on this host is never long.
  if (has_lanes_ && !peer_on_this_host_) {
    const bool announced = std::exchange(heard_announcement_, false);
    round_trip_.advance(wire_, now, announced || credit_.running_low());
    credit_.use_long_window(round_trip_.is_long());
    if (announced && round_trip_.is_long()) credit_.expect_bytes();
  }
  const bool pushes = round_trip_.is_long();
  std::uint32_t flags = prefetcher_.is_backed_up() ? Credit::backed_up : 0;
  flags |= credit_.any_lane_has_asked() ? handler_flags_ : handler_flags_ & Credit::handlers_flush;
  if (pushes && mailbox_.handlers().any_sees_header_first()) flags |= Credit::probes_first;
  credit_.top_up(wire_, flags, pushes ? largest_message_ : 0);
}

void Receiver::acknowledge() noexcept {
  if (!wire_.clear() || (!ack_due() && acked_.arrived == arrived_)) return;
  acked_ = {settled(), arrived_};
  acked_flush_count_ = flush_count_;
  wire_.send_control(FrameKind::ack, flush_count_, bytes_of(acked_));
}

void Receiver::limit_holding(TimePoint now) noexcept {
  if (now >= stop_holding_at_) mailbox_.stop_holding(source_);
  if (!source_.is_holding() || now >= stop_holding_at_) stop_holding_at_ = TimePoint::max();
  if (source_.is_holding()) stop_holding_at_ = std::min(stop_holding_at_, now + longest_hold);
}

void Receiver::watch_for_stall(TimePoint now) noexcept {
  const bool moved = std::exchange(releases_seen_, credit_.releases()) != credit_.releases();
  if (warned_ || !credit_.is_full()) {
    warn_at_ = TimePoint::max();
  } else if (moved || warn_at_ == TimePoint::max()) {
    warn_at_ = now + stall_before_warning;
  } else if (now >= warn_at_) {
    warned_ = true;
    warn_at_ = TimePoint::max();
    host_.on_budget_stuck();
  }
}

std::uint64_t Receiver::settled() const noexcept {
  return unsettled_.empty() ? next_number_ : unsettled_.begin()->first;
}

bool Receiver::ack_due() const noexcept {
  if (flush_count_ != acked_flush_count_) return true;
  return acked_.settled < flush_covers_ &&
         (acked_.settled < settled() || acked_.arrived < arrived_);
}

void Receiver::end(const Error& ending) noexcept {
  for (const auto& [number, message] : unsettled_) message->stop();
  unsettled_.clear();
  ack_at_ = stop_holding_at_ = warn_at_ = TimePoint::max();
  credit_.close();
  mailbox_.end(source_, ending);
}

void Receiver::add_to_snapshot(Snapshot& snapshot) const {
  snapshot.counters.messages_received = arrived_;
  snapshot.counters.bytes_received = bytes_arrived_;
  snapshot.counters.buffers_taken_over = adopted_;
  snapshot.counters.unclaimed_bytes = bytes_held();
  mailbox_.add_to_snapshot(&source_, snapshot);
}

}  // namespace ferry::detail
