#include "protocol/flow/credit_issuer.hpp"

namespace ferry::detail {
namespace {

/// On a short path, more credit than this gains nothing.
constexpr std::uint64_t short_byte_window = std::uint64_t{4} << 20;
constexpr std::uint64_t largest_announcement_window = 1024;

/// With less credit than this, a sender may be unable to send its next message.
constexpr std::uint64_t largest_cost = cost_of(largest_inline_body);

/// The most that one lane may hold from the reserve. Once most of the reserve is used, the smaller
/// share applies, so that many more lanes can have some.
constexpr std::uint64_t lane_share = initial_credit;
constexpr std::uint64_t small_lane_share = std::uint64_t{8} << 10;
constexpr std::uint64_t smallest_reserve = std::uint64_t{1} << 20;

/// A lane's own announcements are not charged to the reserve, so every lane can always announce.
constexpr std::uint64_t lane_announcements = 16;

/// Up to this many lanes are kept while nothing uses them, which saves allocations.
constexpr std::size_t unused_lanes_kept = 8;

constexpr std::uint64_t minus(std::uint64_t from, std::uint64_t amount) noexcept {
  return from - std::min(from, amount);
}

/// How much of `free` to grant a sender that is running low: all of it, or nothing if that is too
/// little to be worth a frame. Sets `full` if even all of it would not cover one more message.
constexpr std::uint64_t worth_granting(std::uint64_t granted, std::uint64_t free,
                                       bool& full) noexcept {
  full = granted + free < largest_cost;
  return !full && (free >= largest_cost || granted < largest_cost) ? free : 0;
}

}  // namespace

CreditIssuer::CreditIssuer(WorkerBudgets& budgets, SessionHost& host,
                           const Agreement& agreement) noexcept
    : bytes_(budgets.bytes,
             {agreement.own_share ? initial_credit : 0, budgets.endpoint_bytes,
              WorkerBudgets::endpoint_overhead},
             host),
      announcements_(
          budgets.announcements,
          {initial_announcements, WorkerBudgets::announcements_in(budgets.endpoint_bytes)}, host),
      reserve_(budgets.reserve,
               {agreement.own_share ? smallest_reserve : 0,
                WorkerBudgets::reserve_in(budgets.endpoint_bytes)},
               host),
      host_(host),
      has_lanes_(agreement.has_lanes()) {
  bytes_.grant(bytes_.share());
  announcements_.grant(initial_announcements);
}

CreditIssuer::Lane& CreditIssuer::lane_of(LaneId id) {
  if (recent_ == nullptr || recent_->id != id) recent_ = &lanes_.try_emplace(id, id).first->second;
  return *recent_;
}

CreditIssuer::Lane* CreditIssuer::find_asking(LaneId id) noexcept {
  const auto found = lanes_.find(id);
  return found != lanes_.end() && found->second.request != 0 ? &found->second : nullptr;
}

// This may destroy `lane`.
void CreditIssuer::note_change(Lane& lane) noexcept {
  if (lane.request != 0) {
    if (closed_ || lane.linked()) return;
    changed_.push_back(lane);
    host_.request_turn();
  } else if (lane.charges == 0 && lanes_.size() > unused_lanes_kept) {
    recent_ = nullptr;
    lanes_.erase(LaneId(lane.id));
  }
}

bool CreditIssuer::spend_lane_bytes(LaneId id, std::uint64_t cost) noexcept {
  Lane* lane = find_asking(id);
  if (lane == nullptr || cost > lane->granted_bytes || !reserve_.spend(cost)) return false;
  lane->granted_bytes -= cost;
  note_change(*lane);
  return true;
}

bool CreditIssuer::spend_announcements(LaneId id, std::uint64_t count, Payer payer) noexcept {
  if (payer == Payer::connection) return announcements_.spend(count);
  Lane* lane = find_asking(id);
  if (lane == nullptr || count > lane->granted_announcements) return false;
  lane->granted_announcements -= count;
  note_change(*lane);
  return true;
}

Charge CreditIssuer::hold_bytes(LaneId lane, std::uint64_t cost, Payer payer) noexcept {
  Charge charge(*this, lane);
  charge.hold(cost, payer);
  return charge;
}

Charge CreditIssuer::hold_announcements(LaneId lane, std::uint64_t count, Payer payer) noexcept {
  Charge charge(*this, lane);
  charge.state_.announcements = static_cast<std::uint32_t>(count);
  charge.state_.announcements_paid_by = payer;
  charge.state_.lane->announcements += count;
  if (payer == Payer::connection) announcements_.hold(count);
  return charge;
}

Charge CreditIssuer::charge(LaneId lane, std::uint64_t bytes) noexcept {
  Charge charge(*this, lane);
  charge.state_.handed_out = true;
  charge.add(bytes);
  return charge;
}

// On a long path, a lane that has shown that it is being consumed needs more to keep moving.
std::uint64_t CreditIssuer::share_of(const Lane& lane) const noexcept {
  return std::max(long_path_ && lane.consumed >= lane_share ? reserve_.capacity() / 4 : 0,
                  lane_share);
}

// How much more the reserve would hold for `lane`.
std::uint64_t CreditIssuer::room_in(const Lane& lane) const noexcept {
  const std::uint64_t free =
      minus(reserve_.room_to_hold(), reserve_.granted()) + lane.granted_bytes;
  const bool plenty = free + std::min(lane.bytes, lane_share) >= reserve_.capacity() / 4;
  return std::min(free, minus(plenty ? share_of(lane) : small_lane_share, lane.bytes));
}

std::optional<Payer> CreditIssuer::room_for(LaneId id, std::uint64_t cost) noexcept {
  // A fetch may use room that the peer has credit for, up to the size of a short path's window.
  // Credit beyond that is set aside, or the two together would overrun the budget by too much.
  const std::uint64_t promised =
      minus(bytes_.granted(), std::max(bytes_.limit() / 16, initial_credit));
  Payer payer = Payer::connection;
  if (cost > minus(bytes_.room_to_hold(), promised)) {
    const auto found = lanes_.find(id);
    if (cost > (found != lanes_.end() ? room_in(found->second) : room_in(Lane(id))))
      return std::nullopt;
    payer = Payer::lane;
  }
  if (memory_is_short() || !host_.can_spare(cost)) return std::nullopt;
  return payer;
}

bool CreditIssuer::may_fetch_for_charge(LaneId id, std::uint64_t size) noexcept {
  if (size <= bytes_.room_to_hold()) return true;
  const auto found = lanes_.find(id);
  if (found != lanes_.end() && found->second.handed_out > 0) return false;
  // The worker's budget may be overrun by a quarter. The initial credit is added because fetches
  // ignore that much unused credit, which can be more than a quarter of a small budget.
  const Budget& worker = bytes_.budget();
  return size <= bytes_.share() ||
         worker.drawn() < worker.total() + worker.total() / 4 + initial_credit;
}

// An eager message cannot be declined, so credit is given only while there is memory for all that
// it lets in. The check is repeated as more is held. It allows for the index that a receive with a
// new kind of pattern builds of the held messages, and for malloc taking a page for each block when
// it is near a limit.
bool CreditIssuer::memory_is_short() noexcept {
  constexpr std::uint64_t step = std::uint64_t{256} << 10;
  const std::uint64_t held = bytes_held() + announcements_.held() * message_overhead;
  const bool due = held >= next_check_at_;
  if (due && !host_.can_spare(16 * std::max(short_byte_window, byte_window_) + held / 2)) {
    next_check_at_ = 0;
    return true;
  }
  next_check_at_ = due ? held + step : std::min(next_check_at_, held + step);
  return false;
}

// The windows of the peers that are sending are a sixteenth of the budget together, or a quarter on
// long paths. A side that is `low_on_memory` stays within the initial credit.
std::uint64_t CreditIssuer::grant_bytes(bool low_on_memory, std::uint32_t& flags) noexcept {
  if (running_low()) bytes_.set_busy(true);
  if (!bytes_.is_busy()) return 0;
  const std::uint64_t fair =
      long_path_ ? bytes_.fair_part() / 4 : std::min(bytes_.fair_part() / 16, short_byte_window);
  byte_window_ = low_on_memory ? initial_credit : std::max(fair, initial_credit);
  if (!running_low()) return 0;
  const std::uint64_t wanted = std::min(
      bytes_.room_to_hold(), low_on_memory ? minus(byte_window_, bytes_.held()) : byte_window_);
  bool full = false;
  const std::uint64_t amount =
      worth_granting(bytes_.granted(), minus(wanted, bytes_.granted()), full);
  if (full) flags |= Credit::full;
  bytes_.grant(amount);
  if (running_low()) bytes_.wait_for_room();
  return amount;
}

std::uint32_t CreditIssuer::grant_announcements(bool low_on_memory) noexcept {
  const auto is_low = [this] { return announcements_.granted() <= announcement_window_ / 2; };
  if (!is_low()) return 0;
  announcements_.set_busy(true);
  announcement_window_ = low_on_memory
                             ? initial_announcements
                             : std::clamp(announcements_.fair_part() / 16, initial_announcements,
                                          largest_announcement_window);
  const std::uint64_t wanted = std::min(
      announcements_.room_to_hold(),
      low_on_memory ? minus(announcement_window_, announcements_.held()) : announcement_window_);
  const std::uint64_t amount = minus(wanted, announcements_.granted());
  announcements_.grant(amount);
  announcements_are_out_ = announcements_.granted() == 0;
  if (is_low()) announcements_.wait_for_room();
  return static_cast<std::uint32_t>(amount);
}

void CreditIssuer::top_up(Wire& wire, std::uint32_t flags, std::uint64_t largest_push) {
  // The check takes system calls, and a new connection has nothing to be granted yet.
  const bool may_grant = running_low() || bytes_.is_busy() || !changed_.empty() ||
                         announcements_.granted() <= announcement_window_ / 2;
  const bool low_on_memory = may_grant && memory_is_short();
  Credit credit{};
  credit.bytes = grant_bytes(low_on_memory, flags);
  credit.announcements = grant_announcements(low_on_memory);
  if (announcements_are_out_) flags |= Credit::backed_up;
  credit.flags = has_lanes_ ? flags : flags & Credit::full;
  const std::uint64_t push_limit = bytes_.is_busy() ? std::min(largest_push, byte_window_ / 2) : 0;
  const std::uint32_t flags_before = std::exchange(flags_sent_, flags);
  if (credit.bytes != 0 || credit.announcements != 0 ||
      credit.flags != (has_lanes_ ? flags_before : flags_before & Credit::full) ||
      (push_limit == 0) != (push_limit_sent_ == 0)) {
    push_limit_sent_ = push_limit;
    wire.send_control(FrameKind::credit, push_limit, bytes_of(credit));
  }
  while (Lane* lane = wire.clear() ? changed_.pop_front() : nullptr)
    top_up_lane(wire, *lane, low_on_memory);
}

void CreditIssuer::top_up_lane(Wire& wire, Lane& lane, bool low_on_memory) {
  Credit credit{};
  bool full = false;
  if (lane.granted_bytes <= share_of(lane) / 2) {
    credit.bytes = worth_granting(
        lane.granted_bytes, low_on_memory ? 0 : minus(room_in(lane), lane.granted_bytes), full);
    lane.granted_bytes += credit.bytes;
    reserve_.grant(credit.bytes);
  }
  if (lane.granted_announcements <= lane_announcements / 2) {
    credit.announcements = static_cast<std::uint32_t>(
        minus(lane_announcements, lane.announcements + lane.granted_announcements));
    lane.granted_announcements += credit.announcements;
  }
  if (credit.bytes == 0 && credit.announcements == 0 && lane.said_full == full) return;
  lane.said_full = full;
  credit.flags = full ? Credit::full : 0;
  const LaneCredit body{credit, lane.request};
  wire.send_control(FrameKind::lane_credit, lane.id.number(), bytes_of(body));
}

bool CreditIssuer::on_lane_request(LaneId id, std::uint32_t request) noexcept {
  // Beside the lanes of channels and actors, a peer has one for each depth and a few more.
  constexpr std::size_t other_lanes = 256;
  if (request == 0 || asked_ >= most_lanes_with_credit + other_lanes || find_asking(id) != nullptr)
    return false;
  Lane& lane = lane_of(id);
  lane.request = request;
  ++asked_;
  note_change(lane);
  return true;
}

bool CreditIssuer::on_lane_release(LaneId id) noexcept {
  Lane* lane = find_asking(id);
  if (lane == nullptr || !reserve_.take_back(std::exchange(lane->granted_bytes, 0))) return false;
  lane->consumed = lane->granted_announcements = lane->request = 0;
  lane->said_full.reset();
  lane->unlink();
  --asked_;
  note_change(*lane);
  return true;
}

bool CreditIssuer::on_credit_return(const Credit& credit) noexcept {
  if (!bytes_.take_back(credit.bytes) || !announcements_.take_back(credit.announcements))
    return false;
  bytes_.set_busy(false);
  announcements_.set_busy(false);
  byte_window_ = initial_credit;
  announcement_window_ = initial_announcements;
  host_.request_turn();
  return true;
}

void CreditIssuer::close() noexcept {
  closed_ = true;
  for (Account* account : {&bytes_, &announcements_, &reserve_}) {
    account->unlink();
    account->close();
  }
  while (changed_.pop_front() != nullptr) {
  }
}

Charge::Charge(CreditIssuer& issuer, LaneId lane) noexcept
    : state_{&issuer, &issuer.lane_of(lane)} {
  ++state_.lane->charges;
}

void Charge::hold(std::uint64_t bytes, Payer payer) noexcept {
  state_.lane->bytes += bytes;
  (payer == Payer::lane ? state_.reserve : state_.bytes) += bytes;
  (payer == Payer::lane ? state_.issuer->reserve_ : state_.issuer->bytes_).hold(bytes);
}

// While the connection's budget is full, a lane with credit of its own is charged to the reserve.
void Charge::add(std::uint64_t bytes) noexcept {
  const CreditIssuer::Lane& lane = *state_.lane;
  const bool reserved = lane.request != 0 &&
                        lane.bytes + bytes <= 2 * state_.issuer->share_of(lane) &&
                        bytes > state_.issuer->bytes_.room_to_hold();
  hold(bytes, reserved ? Payer::lane : Payer::connection);
  state_.lane->handed_out += bytes;
}

void Charge::release() noexcept {
  CreditIssuer& issuer = *state_.issuer;
  CreditIssuer::Lane& lane = *state_.lane;
  const std::uint64_t bytes = state_.bytes + state_.reserve;
  lane.bytes -= bytes;
  lane.consumed += state_.reserve;
  if (state_.handed_out) lane.handed_out -= bytes;
  lane.announcements -= state_.announcements;
  --lane.charges;
  // Even a release of 0 wakes whoever waits for room. They wait on `bytes_`, and room in the
  // reserve may be enough for them.
  if (bytes > 0) issuer.bytes_.release(state_.bytes);
  if (state_.reserve > 0) issuer.reserve_.release(state_.reserve);
  if (state_.announcements > 0 && state_.announcements_paid_by == Payer::connection)
    issuer.announcements_.release(state_.announcements);
  issuer.releases_ += state_.bytes > 0 ? 1 : 0;
  issuer.note_change(lane);
}

}  // namespace ferry::detail
