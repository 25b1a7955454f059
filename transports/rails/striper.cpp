#include "transports/rails/striper.hpp"

#include <algorithm>

#include "transports/rails/stripe_ledger.hpp"

namespace ferry::detail::rails {
namespace {

using namespace std::chrono_literals;

/// A rail that has confirmed nothing for this long is suspected. It is given up if it stays silent
/// for as long again after the peer has answered on the connection's own link.
constexpr Nanoseconds least_silence = 500ms;
constexpr unsigned most_doublings = 4;
/// A rail that has confirmed this many stripes without a failure is not slow.
constexpr std::uint64_t stripes_of_proof = 1024;
/// After this long unused, a rail's rate is out of date, and it gets a stripe whatever that was.
constexpr Nanoseconds rate_lifetime = 1s;
/// How long a payload waits for the keys of nearer rails before it uses the connection's own link.
constexpr Nanoseconds key_wait = 200ms;

constexpr std::size_t most_keys = 1024;
constexpr std::size_t most_unconfirmed = 1024;
constexpr std::size_t copied_per_turn = 2 * slice;
/// How many payloads a rail looks at for one that it may carry.
constexpr int lookahead = 64;

constexpr std::uint64_t bit_of(const Rail& rail) noexcept { return std::uint64_t{1} << rail.index; }

}  // namespace

/// It tells the receiver with `placed` frames how far the confirmed bytes reach.
class Striper::Send final : public PieceSend, public ListNode<Send> {
 public:
  Send(Striper& owner, const PieceOrder& order)
      : message(order.message),
        memory(order.memory),
        offset(order.offset),
        own_key(order.target.key),
        ledger(memory.bytes.size()),
        pinned(owner.rails_.size()),
        owner_(owner) {}
  ~Send() override { owner_.remove(*this); }

  Result<Step> advance(std::size_t& /*allowance*/) noexcept override {
    const std::uint64_t more = ledger.confirmed_prefix() - placed_;
    if (more > 0 &&
        owner_.host_.try_send(make_head(FrameKind::placed, message, sizeof more), bytes_of(more)))
      placed_ += more;
    return placed_ == memory.bytes.size() ? Step::done : Step::pending;
  }

  [[nodiscard]] std::uint64_t progress() const noexcept override { return confirmed; }
  [[nodiscard]] bool has_begun() const noexcept override { return is_begun; }
  /// A socket copies a stripe, but an adapter reads it from the memory.
  [[nodiscard]] bool can_stop() const noexcept override {
    return !own_key.exists() || confirmed + ledger.unsent() == memory.bytes.size();
  }

  const std::uint64_t message;
  const Slice memory;
  const std::uint64_t offset;  ///< In the payload.
  const RemoteKey own_key;     ///< On rail 0.
  const TimePoint started_at = Clock::now();
  std::uint64_t rails = 0;  ///< Those that it prefers.
  StripeLedger ledger;
  std::vector<std::shared_ptr<MemoryRegistration>> pinned;  ///< By rail.
  std::size_t confirmed = 0;
  std::size_t sent_in_slice = 0;
  bool is_begun = false;

 private:
  Striper& owner_;
  std::uint64_t placed_ = 0;
};

std::unique_ptr<PieceSend> Striper::add(const PieceOrder& order) {
  const Slice& memory = order.memory;
  std::shared_ptr<MemoryRegistration> pinned;
  if (OneSided* adapter = rails_.front()->adapter()) {
    if (!order.target.key.exists() || !OneSided::is_worth_registering(memory, memory.bytes.size()))
      return nullptr;
    auto registered = adapter->pin(memory, false);
    if (!registered) return nullptr;
    pinned = std::move(*registered);
  } else if (is_device_memory(memory)) {
    return nullptr;
  }
  auto send = std::make_unique<Send>(*this, order);
  send->pinned.front() = std::move(pinned);
  int nearest = INT_MAX;
  for (const auto& rail : rails_) {
    if ((order.target.rails & bit_of(*rail)) == 0) continue;
    const int distance = connector_.distance(rail->index, memory);
    if (distance < nearest) send->rails = 0;
    nearest = std::min(nearest, distance);
    if (distance == nearest) send->rails |= bit_of(*rail);
  }
  ++count_;
  unsent_ += memory.bytes.size();
  sends_.push_back(*send);
  host_.request_turn();
  return send;
}

void Striper::remove(Send& send) noexcept {
  send.unlink();
  --count_;
  unsent_ -= send.ledger.unsent();
  if (send.confirmed == send.memory.bytes.size()) return;
  for (const auto& rail : rails_) {
    Outbound& outbound = outbound_[rail->index];
    bool is_being_read = false;
    for (Stripe& stripe : outbound.unconfirmed) {
      is_being_read |= stripe.send == &send && send.own_key.exists();
      if (stripe.send == &send) stripe.send = nullptr;
    }
    if (is_being_read && rail->is_up())
      rail->fail({Errc::protocol_error, "the peer ended a message that was being written"});
  }
}

bool Striper::on_ack(Rail& rail, std::uint64_t count) noexcept {
  Outbound& outbound = outbound_[rail.index];
  if (count < outbound.confirmed || count - outbound.confirmed > outbound.unconfirmed.size())
    return false;
  const TimePoint now = Clock::now();
  for (; outbound.confirmed < count; ++outbound.confirmed, outbound.unconfirmed.pop_front()) {
    const auto& [send, range, sent_at] = outbound.unconfirmed.front();
    outbound.meter.on_confirmed(range.size, sent_at, now);
    outbound.unconfirmed_bytes -= range.size;
    outbound.probe.reset();
    outbound.peer_answered_at.reset();
    rail.info.bytes_sent += range.size;
    if (send == nullptr) continue;
    send->ledger.confirm(range);
    send->confirmed += range.size;
  }
  host_.request_turn();
  return true;
}

bool Striper::on_key(const Rail& rail, std::uint64_t message, Part body) {
  auto& keys = outbound_[rail.index].keys;
  if (rail.index == 0 || rail.adapter() == nullptr || !read_body(body, keys[message])) return false;
  if (keys.size() > most_keys) keys.erase(keys.begin());
  host_.request_turn();
  return true;
}

void Striper::on_rail_down(const Rail& rail) noexcept {
  for (const auto& [send, range, sent_at] : std::exchange(outbound_[rail.index], {}).unconfirmed) {
    if (send == nullptr) continue;
    send->ledger.give_back(range);
    unsent_ += range.size;
    // It goes first, since its later bytes have arrived.
    if (Send* first = sends_.front(); first == nullptr) {
      sends_.push_back(*send);
    } else if (first != send) {
      send->unlink();
      List<Send>::insert_before(*first, *send);
    }
  }
  for (List<Send>* list : {&sends_, &fully_sent_}) {
    for (Send* send = list->front(); send != nullptr; send = list->after(*send))
      send->pinned[rail.index].reset();
  }
  host_.request_turn();
}

// A busy peer confirms nothing on any rail, so silence alone proves no failure.
void Striper::check_liveness(Rail& rail, TimePoint now) noexcept {
  Outbound& outbound = outbound_[rail.index];
  if (rail.index == 0 || outbound.unconfirmed.empty()) return;
  unsigned& silences = silences_.at(rail.index);
  if (outbound.confirmed >= stripes_of_proof) silences = 0;
  const auto limit = least_silence * (1 << std::min(silences, most_doublings)) +
                     std::chrono::duration<double>(4 * outbound.meter.delay());
  if (outbound.peer_answered_at && now - *outbound.peer_answered_at > limit) {
    ++silences;
    return rail.fail({Errc::timed_out, "it has stopped carrying data"});
  }
  const TimePoint heard_at =
      std::max({outbound.unconfirmed.front().sent_at, outbound.meter.last_confirmed(),
                outbound.last_sign_of_life});
  if (outbound.probe || now - heard_at < limit) return;
  outbound.probe = ++probes_;
  host_.send_control(FrameKind::rail_probe, probes_, bytes_of(std::uint8_t{0}));
}

void Striper::on_sign_of_life(const Rail& rail) noexcept {
  Outbound& outbound = outbound_[rail.index];
  if (outbound.unconfirmed.empty()) return;
  outbound.last_sign_of_life = Clock::now();
  outbound.probe.reset();
  outbound.peer_answered_at.reset();
}

void Striper::on_probe_answer(std::uint64_t number) noexcept {
  for (Outbound& outbound : outbound_) {
    if (outbound.probe == number) outbound.peer_answered_at = Clock::now();
  }
}

bool Striper::is_usable(const Rail& rail, const Send& send) const noexcept {
  return rail.is_up() && (send.rails & bit_of(rail)) != 0 &&
         (rail.index == 0 || !send.own_key.exists() ||
          outbound_[rail.index].keys.contains(send.message));
}

bool Striper::may_carry(const Rail& rail, const Send& send, TimePoint now) const noexcept {
  if (is_usable(rail, send)) return !would_finish_last(rail, send, now);
  return rail.index == 0 && std::ranges::none_of(rails_, [&](const auto& other) {
           return is_usable(*other, send) ||
                  (other->is_up() && (send.rails & bit_of(*other)) != 0 &&
                   now - send.started_at < key_wait);
         });
}

// Near the end, a slow rail must not take a stripe that the others would have done sooner.
bool Striper::would_finish_last(const Rail& rail, const Send& send, TimePoint now) const noexcept {
  const Outbound& own = outbound_[rail.index];
  if (own.meter.rate() == 0 || now - own.meter.last_confirmed() > rate_lifetime) return false;
  const auto stripe = static_cast<double>(send.ledger.next(own.meter.stripe_size()).size);
  const auto finish_on = [stripe](const Outbound& each) {
    return (static_cast<double>(each.unconfirmed_bytes) + stripe) / each.meter.rate();
  };
  auto bytes = static_cast<double>(unsent_);
  double rate = 0;
  double soonest = finish_on(own);
  for (const auto& other : rails_) {
    const Outbound& each = outbound_[other->index];
    if (!is_usable(*other, send) || each.meter.rate() == 0 || each.probe) continue;
    bytes += static_cast<double>(each.unconfirmed_bytes);
    rate += each.meter.rate();
    soonest = std::min(soonest, finish_on(each));
  }
  return finish_on(own) > soonest && finish_on(own) * rate > bytes;
}

// Returns how many bytes of `range` the rail has taken.
std::size_t Striper::emit(Rail& rail, Send& send, ByteRange range) noexcept {
  const Part bytes = send.memory.bytes.subspan(range.offset, range.size);
  const std::uint64_t offset = send.offset + range.offset;
  OneSided* adapter = rail.adapter();
  if (adapter == nullptr) {
    const Channel message(static_cast<std::uint32_t>(send.message));
    const FrameHead head = make_head(FrameKind::stripe, offset, bytes.size(), message);
    return rail.try_send(head, bytes) ? bytes.size() : 0;
  }
  auto& pinned = send.pinned[rail.index];
  if (!pinned) {
    auto registered = adapter->pin(send.memory, false);
    if (!registered) {
      send.rails &= ~bit_of(rail);
      host_.request_turn();
      return 0;
    }
    pinned = std::move(*registered);
  }
  Outbound& outbound = outbound_[rail.index];
  const RemoteKey key = rail.index == 0 ? send.own_key : outbound.keys.at(send.message);
  const std::size_t size = adapter->write(pinned.get(), bytes, key.at(offset));
  outbound.bytes_written += size;
  return size;
}

// Returns the stripe's size, or 0 if the rail takes none now. Payloads take turns by the slice.
std::size_t Striper::send_next(Rail& rail, TimePoint now) noexcept {
  Outbound& outbound = outbound_[rail.index];
  if (!rail.is_up() || outbound.is_full || outbound.unconfirmed.size() == most_unconfirmed ||
      outbound.unconfirmed_bytes >= outbound.meter.window())
    return 0;
  Send* send = sends_.front();
  for (int left = lookahead; send != nullptr && !may_carry(rail, *send, now); --left)
    send = left > 0 ? sends_.after(*send) : nullptr;
  if (send == nullptr) return 0;
  ByteRange range = send->ledger.next(outbound.meter.stripe_size());
  range.size = emit(rail, *send, range);
  outbound.is_full = range.size == 0;
  if (outbound.is_full) return 0;
  send->is_begun = true;
  send->ledger.take(range.size);
  unsent_ -= range.size;
  outbound.unconfirmed.push_back({send, range, now});
  outbound.unconfirmed_bytes += range.size;
  send->sent_in_slice += range.size;
  if (send->ledger.unsent() == 0) {
    fully_sent_.push_back(*send);
  } else if (send->sent_in_slice >= slice) {
    send->sent_in_slice = 0;
    sends_.push_back(*send);
  }
  report_writes(rail);
  return range.size;
}

void Striper::report_writes(Rail& rail) noexcept {
  Outbound& outbound = outbound_[rail.index];
  const std::uint64_t count = outbound.confirmed + outbound.unconfirmed.size();
  const Part bytes = bytes_of(outbound.bytes_written);
  if (outbound.bytes_written > 0 && outbound.reported < count &&
      rail.try_send(make_head(FrameKind::stripes_written, count, bytes.size()), bytes))
    outbound.reported = count;
}

void Striper::advance(TimePoint now) noexcept {
  for (const auto& rail : rails_) {
    outbound_[rail->index].is_full = false;
    report_writes(*rail);
    check_liveness(*rail, now);
  }
  const bool copies = rails_.front()->adapter() == nullptr;
  std::size_t allowance = copied_per_turn;
  for (std::size_t refusals = 0; refusals < rails_.size() && !sends_.empty();) {
    if (allowance == 0) return host_.request_turn();
    next_rail_ = (next_rail_ + 1) % rails_.size();
    const std::size_t size = send_next(*rails_[next_rail_], now);
    refusals = size == 0 ? refusals + 1 : 0;
    if (copies) spend(allowance, size);
  }
}

}  // namespace ferry::detail::rails
