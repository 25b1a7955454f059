#include "protocol/session.hpp"

#include <algorithm>

#include "core/diagnostics/error.hpp"
#include "protocol/failure.hpp"

namespace ferry::detail {

Session::Session(std::string peer, FrameWriter& link, MoverList movers, SessionHost& host,
                 const Receiver::Setting& setting, const Keyring& keys) noexcept
    : peer_(std::move(peer)),
      host_(host),
      has_lanes_(setting.agreement.has_lanes()),
      wire_(link, host, has_lanes_),
      movers_(wire_, std::move(movers), [&host] { return host.make_device_movers(); }),
      initiator_(wire_, movers_),
      responder_(wire_, movers_, keys),
      sender_(wire_, movers_, host, initiator_, setting.agreement),
      receiver_(wire_, movers_, host, setting) {}

Error Session::closed_here(std::string_view how) const {
  return make_error(Errc::closed, "the connection to {} was {} on this side", peer_, how);
}

void Session::close(TimePoint deadline) noexcept {
  if (ending_) return;
  if (!refusal_) refusal_ = closed_here();
  close_deadline_ = std::min(close_deadline_, deadline);
  receiver_.close();
  sender_.close();
}

void Session::on_peer_close() noexcept {
  if (!refusal_) refusal_ = make_error(Errc::peer_closed, "{} closed the connection", peer_);
  receiver_.on_close();
  sender_.close();
}

void Session::abort(const Error& ending) noexcept {
  if (ending_) return;
  // What has arrived stays receivable, so the peer need not count it as lost.
  if (has_lanes_) receiver_.acknowledge();
  wire_.try_send(make_head(FrameKind::abort, 0));
  end(ending);
}

void Session::end(const Error& ending) noexcept {
  const Error& stored = ending_.emplace(ending);
  refusal_ = stored;
  host_.disconnect();
  movers_.disconnect();
  initiator_.end(stored);
  responder_.end(receiver_.peer_closed());
  sender_.end(stored);
  movers_.end();
  receiver_.end(stored);
  host_.on_ended(stored);
}

void Session::advance(TimePoint now) noexcept {
  if (ending_) return;
  if (wire_.overflowed()) return abort(wire_.overflow(peer_));
  wire_.send_backlog();
  if (!advance_movers()) return;
  receiver_.advance(now);
  if (breakage_) return on_broken(Error(*breakage_));
  // On a link that is full, whichever goes first takes all the room. So small messages do, unless
  // they have had their share, and the three kinds of bulk take turns.
  if (!sender_.owes_turn_to_bulk()) sender_.send_queue();
  const unsigned first = bulk_turn_ = (bulk_turn_ + 1) % 3;
  for (unsigned turn = first; turn != first + 3; ++turn) {
    turn % 3 == 0   ? responder_.advance()
    : turn % 3 == 1 ? initiator_.advance()
                    : sender_.send_payloads(now);
  }
  // A fence, a flush or the close may have been waiting for those.
  sender_.send_queue();
  sender_.advance(now);
  if (!refusal_) return;
  if (sender_.finished() && receiver_.finished() && wire_.clear() && wire_.link().all_written()) {
    end(*refusal_);
  } else if (now >= close_deadline_) {
    close_timed_out_ = true;
    abort(*refusal_);
  }
}

TimePoint Session::deadline() const noexcept {
  return ending_ ? TimePoint::max()
                 : std::min({close_deadline_, receiver_.deadline(), sender_.deadline()});
}

bool Session::on_frame(const FrameHead& head, std::span<const std::byte> body) noexcept {
  const std::uint32_t scope = scope_in(head);
  constexpr std::uint32_t labelled = scope_in(make_head(FrameKind::eager_labelled, 0));
  if (scope == reply_scope && receiver_.try_reply(tag_of(head, scope), body)) return true;
  const auto outcome = scope <= 1          ? receiver_.on_eager(tag_of(head, scope), body)
                       : scope <= labelled ? receiver_.on_other_eager(head, body, Payer::connection)
                                           : on_other_frame(head, body);
  if (outcome == FrameOutcome::broken) reject(head);
  if (outcome == FrameOutcome::out_of_memory) run_out_of_memory(head);
  return outcome == FrameOutcome::go_on;
}

[[gnu::noinline]] FrameOutcome Session::on_other_frame(FrameHead head, Part body) noexcept {
  const Payer payer = has_lanes_ && head.kind > paid_by_lane ? Payer::lane : Payer::connection;
  if (payer == Payer::lane) head.kind &= paid_by_lane - 1;
  const auto kind = static_cast<FrameKind>(head.kind);
  if (kind == FrameKind::announce) return receiver_.on_announce(head, body, payer);
  if (payer == Payer::lane) {
    return kind <= FrameKind::eager_labelled ? receiver_.on_other_eager(head, body, payer)
                                             : FrameOutcome::broken;
  }
  return !on_control(head, body) ? FrameOutcome::broken
         : ending_               ? FrameOutcome::yield
                                 : FrameOutcome::go_on;
}

// False if the frame breaks the protocol.
bool Session::on_control(const FrameHead& head, std::span<const std::byte> body) noexcept {
  switch (static_cast<FrameKind>(head.kind)) {
    case FrameKind::chunk:
    case FrameKind::placed:
    case FrameKind::offer_piece: return receiver_.on_payload_frame(head, body);
    case FrameKind::revoke: return receiver_.on_revoke(head.word);
    case FrameKind::flush: receiver_.on_flush(head.word); return true;
    case FrameKind::close: on_peer_close(); return true;
    case FrameKind::abort: on_broken({Errc::peer_lost, "it aborted the connection"}); return true;
    case FrameKind::fetch: return sender_.on_fetch(head.word, body);
    case FrameKind::help: return sender_.on_help(head.word);
    case FrameKind::taken: return sender_.on_taken(head.word);
    case FrameKind::copied: return sender_.on_copied(head.word, body);
    case FrameKind::decline: return on_decline(head.word, body);
    case FrameKind::credit: {
      Credit credit{};
      if (!read_body(body, credit)) return false;
      sender_.on_credit(credit, head.word);
      return true;
    }
    case FrameKind::ack: {
      Ack ack{};
      return read_body(body, ack) && sender_.on_ack(head.word, ack);
    }
    default: return has_lanes_ ? on_flow_frame(head, body) : on_memory_frame(head, body);
  }
}

// A later version may append fields to these.
bool Session::on_flow_frame(const FrameHead& head, Part body) noexcept {
  const auto kind = static_cast<FrameKind>(head.kind);
  const LaneId lane(head.word);
  std::uint32_t request = 0;
  LaneCredit granted{};
  switch (kind) {
    case FrameKind::lane_request:
      return take_fields(body, request) && credit().on_lane_request(lane, request);
    case FrameKind::lane_credit:
      if (!take_fields(body, granted)) return false;
      sender_.on_lane_credit(lane, granted);
      return true;
    case FrameKind::lane_release: return credit().on_lane_release(lane);
    case FrameKind::credit_return:
      return take_fields(body, granted.credit) && credit().on_credit_return(granted.credit);
    case FrameKind::ping: wire_.send_control(FrameKind::pong, head.word); return true;
    case FrameKind::pong:
      return head.word == Pacer::ping_word ? sender_.on_pong() : receiver_.on_pong();
    case FrameKind::cancel_call:
    case FrameKind::stream_window:
    case FrameKind::stop_stream: return host_.on_call_frame(head, body);
    default: return on_memory_frame(head, body);
  }
}

bool Session::on_decline(std::uint64_t number, Part body) noexcept {
  Refusal refusal{};
  if (!take_fields(body, refusal)) return false;
  if (refusal == Refusal::rejected)
    return sender_.on_decline(number, refusal,
                              decode_failure(body).within(peer_ + " rejected a message"));
  if (refusal == Refusal::out_of_memory)
    return sender_.on_decline(
        number, refusal, make_error(Errc::out_of_memory, "{} has no memory for a message", peer_));
  return sender_.on_decline(
      number, Refusal::closing,
      make_error(Errc::peer_closed, "{} is closing, and declined a message", peer_));
}

bool Session::on_memory_frame(const FrameHead& head, Part body) noexcept {
  switch (static_cast<FrameKind>(head.kind)) {
    case FrameKind::open:
    case FrameKind::put:
    case FrameKind::get:
    case FrameKind::atomic: return !receiver_.peer_closed() && responder_.on_request(head, body);
    case FrameKind::forget: responder_.on_forget(head.word); return true;
    case FrameKind::nudge: responder_.on_nudge(head.word); return true;
    case FrameKind::got: return initiator_.served().on_got(head, body);
    case FrameKind::done: return initiator_.served().on_done(head.word);
    case FrameKind::denied:
      return initiator_.served().on_denied(
          decode_failure(body).within(peer_ + " denied the access"));
    case FrameKind::revoked: initiator_.on_revoked(head.word); return true;
    default: return on_mover_frame(head, body);
  }
}

bool Session::on_mover_frame(const FrameHead& head, Part body) noexcept {
  const Mover::Heard heard = movers_.on_frame(head, body);
  if (heard != Mover::Heard::not_mine) return heard == Mover::Heard::accepted;
  const auto kind = static_cast<FrameKind>(head.kind);
  return wire_.allows_optional_frames() && kind >= FrameKind::first_optional &&
         kind <= FrameKind::last_optional;
}

// False if that has ended the session.
bool Session::advance_movers() noexcept {
  movers_.advance();
  if (const auto& failure = wire_.failure()) {
    abort(failure->within("a transfer with " + peer_ + " failed part-way"));
    return false;
  }
  if (const Staging* staging = movers_.staging_if_used(); staging != nullptr && !breakage_)
    host_.pause_reading(staging->is_congested());
  return !ending_;
}

[[gnu::cold]] void Session::run_out_of_memory(const FrameHead& head) noexcept {
  abort(make_error(Errc::out_of_memory, "no memory for a message of {} bytes from {}",
                   std::size_t{head.size}, peer_));
}

[[gnu::cold]] void Session::reject(const FrameHead& head) noexcept {
  abort(make_error(Errc::protocol_error,
                   "{} sent a frame that breaks the protocol (kind {}, {} bytes)", peer_,
                   unsigned{head.kind}, std::size_t{head.size}));
}

std::byte* Session::landing_place(const FrameHead& head) noexcept {
  switch (static_cast<FrameKind>(head.kind)) {
    case FrameKind::chunk: return receiver_.landing_place(head);
    case FrameKind::put: return responder_.landing_place(head);
    case FrameKind::got: return initiator_.served().landing_place(head);
    default: return movers_.landing_place(head);
  }
}

void Session::on_broken(const Error& cause) noexcept {
  if (ending_) return;
  receiver_.land_withdrawing();
  // What has arrived stays receivable, so the ending waits for its copy to device memory.
  if (receiver_.is_copying_to_device()) {
    if (!breakage_) breakage_ = cause;
    initiator_.stop_direct_accesses();
    return;
  }
  // A peer that has closed and delivered everything owes nothing more, however it goes away.
  if (refusal_ && receiver_.drained() && cause.code() == Errc::peer_lost) return end(*refusal_);
  end(cause.within(fmt::format("lost {}", peer_)));
}

void Session::add_to_snapshot(TimePoint now, Snapshot& snapshot) {
  sender_.time_stall(now);
  sender_.add_to_snapshot(snapshot);
  initiator_.add_to_snapshot(snapshot);
  receiver_.add_to_snapshot(snapshot);
  if (refusal_ && !ending_) {
    snapshot.note("close", sender_.finished() ? "waits for the peer's last messages"
                                              : "waits for the peer to confirm what was sent");
  }
}

}  // namespace ferry::detail
