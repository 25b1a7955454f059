#include "protocol/rendezvous/receiver.hpp"

#include <algorithm>

#include "core/config/units.hpp"
#include "core/diagnostics/error.hpp"
#include "ferry/limits.hpp"
#include "protocol/failure.hpp"
#include "protocol/rendezvous/announced.hpp"

namespace ferry::detail {
namespace {

/// How many messages that do not fit are looked past, in one turn, for a later one that does.
constexpr int most_passed_over = 64;

/// How soon a sender hears of arrivals without a flush, and so stops counting them as unconfirmed.
constexpr std::chrono::milliseconds ack_delay{50};

/// How long a receive is held for an earlier match whose sender neither sends nor cancels.
constexpr std::chrono::seconds longest_hold{1};

/// How long a budget has to be full, with nothing taken from it, before the log says so.
constexpr std::chrono::seconds stall_before_warning{3};

/// Reads a tag's scope and the label off the front of `body`. False if they are malformed.
bool take_label(const FrameHead& head, Part& body, Tag& tag, LabelPtr& label) noexcept {
  LabelFields fields{};
  if (!take_fields(body, fields) || fields.scope > static_cast<std::uint8_t>(Space::stream))
    return false;
  tag = tag_of(head, fields.scope);
  if (fields.layout == Layout::plain && fields.header_size == 0 && fields.call == 0 &&
      fields.from_device == 0 && fields.routing == Routing())
    return true;

  const Space space = Spaces::of(tag);
  const bool known =
      fields.layout == Layout::plain ||
      (space == Space::tags ? fields.layout == Layout::frames || fields.layout == Layout::tensor
                            : space == Space::reply && fields.layout == Layout::failure);
  if ((space == Space::tags && fields.call != 0) ||
      fields.routing.delivery() > Delivery::high_priority)
    return false;
  if (!known || fields.header_size > std::min(body.size(), max_header_size)) return false;
  label = std::make_unique<Label>();
  label->layout = fields.layout;
  label->routing = fields.routing;
  label->from_device = fields.from_device != 0;
  label->call = fields.call;
  label->header = Buffer::copy_of(body.first(fields.header_size));
  body = body.subspan(fields.header_size);
  return true;
}

}  // namespace

Receiver::Receiver(Wire& wire, Mover* mover, SessionHost& host, const Setting& setting) noexcept
    : wire_(wire),
      mover_(mover),
      host_(host),
      mailbox_(setting.mailbox),
      source_(setting.source),
      fetch_grace_(setting.fetch_grace),
      largest_message_(setting.largest_message),
      has_lanes_(setting.agreement.has_lanes()),
      credit_(setting.budgets, host, setting.agreement),
      wants_ack_timer_(has_lanes_) {
  source_.keeper = this;
}

bool Receiver::keep(Tag tag, Part payload, std::uint64_t cost, LabelPtr label,
                    Payer payer) noexcept {
  auto copy = try_copy_of(payload);
  if (!copy) return false;
  Charge charge = credit_.hold_bytes(LaneId::of(tag, label.get()), cost, payer);
  mailbox_.arrive(source_, tag, payload.size(),
                  std::make_unique<Kept>(std::move(*copy), std::move(label), std::move(charge)));
  if (source_.is_holding()) host_.request_turn();
  return true;
}

std::unique_ptr<Arrival> Receiver::keep(Tag tag, Buffer payload, LabelPtr label) noexcept {
  const std::uint64_t cost = cost_of(payload.size() + (label ? label->header.size() : 0));
  Charge charge = credit_.hold_bytes(LaneId::of(tag, label.get()), cost, Payer::connection);
  return std::make_unique<Kept>(std::move(payload), std::move(label), std::move(charge));
}

FrameOutcome Receiver::on_other_eager(const FrameHead& head, Part body, Payer payer) noexcept {
  const std::uint64_t cost = cost_of(body.size());
  const bool labelled = static_cast<FrameKind>(head.kind) == FrameKind::eager_labelled;
  Tag tag = tag_of(head, scope_in(head));
  LabelPtr label;
  if ((labelled && !take_label(head, body, tag, label)) || peer_closed_ ||
      !credit_.spend_bytes(LaneId::of(tag, label.get()), cost, payer)) [[unlikely]] {
    return FrameOutcome::broken;
  }
  const bool express = payer == Payer::connection && Spaces::of(tag) == Space::active &&
                       mailbox_.try_express(source_, tag, body, label);
  if (!express && !keep(tag, body, cost, std::move(label), payer))
    return FrameOutcome::out_of_memory;
  // Behind the handlers' turn, so that the credit allows for what they leave waiting.
  if (credit_.running_low() || wants_ack_timer_) host_.request_turn();
  ++next_number_;
  ++arrived_;
  bytes_arrived_ += body.size();
  return Mailbox::express_is_full(source_) ? FrameOutcome::yield : FrameOutcome::go_on;
}

FrameOutcome Receiver::on_announce(const FrameHead& head, Part body, Payer payer) noexcept {
  Announcement announcement{};
  Tag tag;
  LabelPtr label;
  std::optional<PoolOffer> pooled;
  if (peer_closed_ || !take_fields(body, announcement) ||
      ((announcement.flags & Announcement::pooled) != 0 && !take_fields(body, pooled.emplace())) ||
      !take_label(head, body, tag, label) || !body.empty())
    return FrameOutcome::broken;
  heard_announcement_ = true;
  host_.request_turn();
  if (has_lanes_ && (announcement.flags & Announcement::pushed) != 0)
    return accept_pushed(tag, announcement.size, std::move(label), payer);
  const LaneId lane = LaneId::of(tag, label.get());
  const std::uint64_t count = announcements_for(label ? label->header.size() : 0);
  if (!credit_.spend_announcements(lane, count, payer)) return FrameOutcome::broken;
  if (announcement.size > largest_message_) {
    turn_away(tag, announcement.size);
    return FrameOutcome::go_on;
  }
  auto message = std::make_unique<Announced>(*this, next_number_++, std::move(label));
  message->charge = credit_.hold_announcements(lane, count, payer);
  if ((announcement.flags & Announcement::offered) != 0 && mover_ != nullptr) {
    message->offer = announcement.offer;
  }
  if (mover_ != nullptr) message->pooled = pooled;
  const bool could_keep = (announcement.flags & Announcement::synchronous) == 0 &&
                          credit_.could_ever_hold(announcement.size);
  (could_keep ? fresh_ : on_demand_).push_back(*message);
  unsettled_.emplace_hint(unsettled_.end(), message->number, message.get());
  mailbox_.arrive(source_, tag, announcement.size, std::move(message));
  return FrameOutcome::go_on;
}

// Like an eager message, it has been promised its memory.
FrameOutcome Receiver::accept_pushed(Tag tag, std::uint64_t size, LabelPtr label,
                                     Payer payer) noexcept {
  const std::uint64_t cost = cost_of(size + (label ? label->header.size() : 0));
  const LaneId lane = LaneId::of(tag, label.get());
  if (size == 0 || size > largest_message_ || cost < size ||
      !credit_.spend_bytes(lane, cost, payer))
    return FrameOutcome::broken;
  auto message = std::make_unique<Announced>(*this, next_number_, std::move(label));
  message->envelope.size = size;
  if (!Mailbox::prefetch(*message)) return FrameOutcome::out_of_memory;
  message->charge = credit_.hold_bytes(lane, cost, payer);
  message->in_chunks = true;
  message->mark_firm();
  unsettled_.emplace_hint(unsettled_.end(), next_number_++, message.get());
  mailbox_.arrive(source_, tag, size, std::move(message));
  return FrameOutcome::go_on;
}

bool Receiver::on_pong() noexcept {
  host_.request_turn();
  return round_trip_.on_pong();
}

void Receiver::turn_away(Tag tag, std::uint64_t size) noexcept {
  const Error reason = make_error(
      Errc::truncated, "a message of {} bytes is past the receiver's max_message_size of {}", size,
      format_size(largest_message_));
  const std::string body = pack(Refusal::rejected) + encode_failure(reason);
  wire_.send_control(FrameKind::decline, next_number_++, std::as_bytes(std::span(body)));
  host_.request_turn();
  mailbox_.turn_away(source_, tag, reason);
}

// While receives and transfers work their way towards the waiting messages, fetching ahead of them
// would only add a copy. Taking later messages does not count, or a busy tag could starve a quiet
// one.
void Receiver::note_progress(std::uint64_t number) noexcept {
  const Announced* oldest = waiting_.front();
  if (oldest != nullptr && number <= oldest->number) receives_keep_up_ = true;
}

void Receiver::fetch(Announced& message) noexcept {
  List<Announced>::remove(message);
  if (message.device_target().storage) return fetch_to_gpu(message);
  if (message.target().empty() ||
      (message.moved == 0 && !message.offer && !take_from_pool(message)))
    return request_chunks(message);
  if (message.offer && !claim(message)) return request_chunks(message);
  message.mark_firm();
  (message.helped ? helped_ : pulling_).push_back(message);
  host_.request_turn();
}

// Even a payload that is empty or unwanted is asked for. The chunk that answers settles whether the
// sender cancelled first.
void Receiver::request_chunks(Announced& message) noexcept {
  List<Announced>::remove(message);
  message.in_chunks = true;
  message.moved = message.pulled = 0;
  const auto target = message.target();
  OneSided* adapter = wire_.link().one_sided();
  if (adapter != nullptr && target.size() >= OneSided::smallest_registered &&
      message.device_target().kind() != MemoryKind::managed) {
    if (auto exposed = adapter->expose(target, Rights::write))
      message.exposure = std::move(*exposed);
  }
  std::string body = pack(std::uint64_t{target.size()});
  const bool to_gpu = static_cast<bool>(message.device_target().storage);
  if (message.exposure || to_gpu)
    append_field(body, message.exposure ? message.exposure->key : RemoteKey());
  if (to_gpu) append_field(body, host_.gpu().reach());
  wire_.send_control(FrameKind::fetch, message.number, std::as_bytes(std::span(body)));
}

bool Receiver::on_placed(std::uint64_t number, Part body) noexcept {
  std::uint64_t size = 0;
  Announced* message = expecting(make_head(FrameKind::chunk, number));
  if (message == nullptr || !message->exposure || !read_body(body, size) ||
      size > message->target().size() - message->moved)
    return false;
  message->moved += size;
  note_progress(number);
  mailbox_.firm_up(*message);
  return true;
}

Receiver::Announced* Receiver::expecting(const FrameHead& chunk) const noexcept {
  const auto found = unsettled_.find(chunk.word);
  if (found == unsettled_.end()) return nullptr;
  Announced* message = found->second;
  return message->in_chunks && chunk.size <= message->target().size() - message->moved ? message
                                                                                       : nullptr;
}

std::byte* Receiver::landing_place(const FrameHead& head) const noexcept {
  const Announced* message = expecting(head);
  if (message == nullptr) return nullptr;
  if (message->device_target().storage)
    return host_.gpu().loader().room_for(message->device_target(), head.size);
  return message->target().subspan(message->moved).data();
}

bool Receiver::on_chunk(const FrameHead& head, std::span<const std::byte> body) noexcept {
  Announced* message = expecting(head);
  if (message == nullptr) return mover_ != nullptr && on_helping_chunk(head.word, body);
  if (message->device_target().storage) {
    on_chunk_for_gpu(*message, body);
    mailbox_.firm_up(*message);
    return true;
  }
  std::byte* place = message->target().subspan(message->moved).data();
  if (place != body.data()) copy_bytes(place, body);
  message->moved += body.size();
  note_progress(message->number);
  message->moved == message->target().size() ? land(*message) : mailbox_.firm_up(*message);
  return true;
}

bool Receiver::on_revoke(std::uint64_t number) noexcept {
  const auto found = unsettled_.find(number);
  if (found == unsettled_.end()) return number < next_number_;
  Announced& message = *found->second;
  // The GPU may be writing a target that has had data, so that cannot go to another message.
  if (message.device_target().storage &&
      (message.moved > 0 || (message.gpu_step && message.gpu_step->count > 0)))
    return false;
  withdraw(message);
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

void Receiver::settle(Announced& message) noexcept {
  List<Announced>::remove(message);
  message.exposure.reset();
  unsettled_.erase(message.number);
  if (message.number < flush_covers_ || wants_ack_timer_) host_.request_turn();
}

void Receiver::decline(Announced& message, Refusal refusal, const std::string& failure) noexcept {
  const std::string body = pack(refusal) + failure;
  wire_.send_control(FrameKind::decline, message.number, std::as_bytes(std::span(body)));
  settle(message);
}

void Receiver::land(Announced& message) noexcept {
  settle(message);
  ++arrived_;
  bytes_arrived_ += message.envelope.size;
  mailbox_.landed(message);
  if (source_.is_holding()) host_.request_turn();
}

void Receiver::withdraw(Announced& message) noexcept {
  settle(message);
  mailbox_.withdraw(message);
  host_.request_turn();
}

void Receiver::advance(TimePoint now) noexcept {
  fetch_unclaimed(now);
  pull();
  if (!on_gpu_.empty()) follow_gpu();
  limit_holding(now);
  // These two say how things stand, so they wait for room instead of piling up.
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
  // A mover's peer is on this host.
  if (has_lanes_ && mover_ == nullptr) {
    const bool announced = std::exchange(heard_announcement_, false);
    round_trip_.advance(wire_, now, announced || credit_.running_low());
    credit_.use_long_window(round_trip_.is_long());
    if (announced && round_trip_.is_long()) credit_.expect_bytes();
  }
  const bool pushes = round_trip_.is_long();
  std::uint32_t flags = overdue_.empty() ? 0 : Credit::backed_up;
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

void Receiver::fetch_unclaimed(TimePoint now) noexcept {
  if (std::exchange(receives_keep_up_, false)) kept_up_at_ = now;
  while (Announced* message = fresh_.front()) {
    message->since = now;
    waiting_.push_back(*message);
  }
  fetch_at_ = TimePoint::max();
  while (Announced* message = waiting_.front()) {
    const TimePoint due = std::max(message->since, kept_up_at_) + fetch_grace_;
    if (due > now && !closing_ && message->number >= flush_covers_) {
      fetch_at_ = due;
      break;
    }
    // An allocator may be about to give it a place.
    if (message->is_reserved() && !std::exchange(message->spared_once, true)) {
      host_.request_turn();
      break;
    }
    // Its lane may have room, however many of other lanes wait before it.
    const bool first = overdue_.empty();
    overdue_.push_back(*message);
    if (!first && message->envelope.size < initial_credit) prefetch(*message);
  }
  int passed_over = 0;
  for (Announced* message = overdue_.front(); message != nullptr;) {
    Announced* next = overdue_.after(*message);
    if (!prefetch(*message) && !closing_ && ++passed_over == most_passed_over) break;
    message = next;
  }
  if (closing_) {
    on_demand_.append(overdue_);
    while (Announced* message = on_demand_.front()) {
      decline(*message, Refusal::closing);
      Mailbox::note_loss(*message);
      mailbox_.withdraw(*message);
    }
  }
  if (!overdue_.empty()) credit_.wait_for_room();
}

bool Receiver::prefetch(Announced& message) noexcept {
  const std::uint64_t cost = cost_of(message.envelope.size + message.header().size());
  const auto payer = credit_.room_for(message.lane(), cost);
  if (!payer || !Mailbox::prefetch(message)) return false;
  message.charge = credit_.hold_bytes(message.lane(), cost, *payer);
  fetch(message);
  return true;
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
  for (const auto& [number, message] : unsettled_) message->exposure.reset();
  unsettled_.clear();
  fetch_at_ = ack_at_ = stop_holding_at_ = warn_at_ = TimePoint::max();
  credit_.close();
  mailbox_.end(source_, ending);
}

}  // namespace ferry::detail
