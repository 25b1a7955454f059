#include "protocol/flow/send_lanes.hpp"

namespace ferry::detail {
namespace {

constexpr std::chrono::milliseconds idle_period{500};

/// Up to this many lanes are kept while they are empty, which saves allocations.
constexpr std::size_t empty_lanes_kept = 8;

bool starts_before(const SendLane& lane, std::uint64_t serial) noexcept {
  return !lane.queue.empty() && lane.queue.front()->serial() < serial;
}

template <class Role>
void join(List<SendLane, Role>& line, SendLane& lane, bool had_turn) noexcept {
  SendLane* first = line.front();
  if (had_turn || first == nullptr || lane.id.kind() != LaneId::Kind::high_priority)
    return line.push_back(lane);
  if (first != &lane) List<SendLane, Role>::insert_before(*first, lane);
}

}  // namespace

SendLane& SendLanes::get(LaneId id) { return lanes_.try_emplace(id, id).first->second; }

SendLane* SendLanes::find(LaneId id) noexcept {
  const auto found = lanes_.find(id);
  return found != lanes_.end() ? &found->second : nullptr;
}

void SendLanes::tidy(SendLane& lane) noexcept {
  if (lane.streaming.empty()) List<SendLane, Outgoing>::remove(lane);
  if (!lane.queue.empty()) return;
  List<SendLane>::remove(lane);
  if (lane.request != 0 && lane.id.is_one_of_many() && asking_ == most_lanes_with_credit)
    release(lane);
  has_idle_lanes_ |= lane.request != 0;
  if (lane.request == 0 && lane.streaming.empty() && lanes_.size() > empty_lanes_kept)
    lanes_.erase(LaneId(lane.id));
}

void SendLanes::make_ready(SendLane& lane, bool had_turn) noexcept { join(ready_, lane, had_turn); }

void SendLanes::make_streaming(SendLane& lane, bool had_turn) noexcept {
  if (had_turn || !lane.ListNode<Outgoing>::linked()) join(streaming_, lane, had_turn);
}

// What a handler sends may be what the peer's handlers are waiting for. So it goes past shallower
// messages that have no credit, once the peer has said that its handlers are held up.
bool SendLanes::is_behind_another(LaneId id, std::uint64_t serial, bool has_call) const noexcept {
  if (id.kind() == LaneId::Kind::actor) {
    const auto control = lanes_.find(LaneId::of_actor(0));
    return id.key() != 0 && control != lanes_.end() && starts_before(control->second, serial);
  }
  if (!id.is_ordered_across_depths()) return false;
  const auto may_pass = [this](bool with_call) {
    return peer_says(Credit::all_may_pass) || (with_call && peer_says(Credit::calls_may_pass));
  };
  for (std::uint64_t least_depth = 0; least_depth <= id.key();) {
    const SendLane* first = nullptr;
    for (auto next = lanes_.lower_bound({id.kind(), least_depth});
         next != lanes_.end() && next->first.kind() == id.kind(); ++next) {
      if (starts_before(next->second, first != nullptr ? first->queue.front()->serial() : serial))
        first = &next->second;
    }
    if (first == nullptr) return false;
    const bool is_stuck =
        first->request != 0 &&
        !payer_of_announcements(*first, announcements_for(first->queue.front()->header_size()));
    const bool stays = is_stuck || (least_depth > 0 && !may_pass(first->has_call()));
    if (!stays || !may_pass(has_call)) return true;
    least_depth = first->id.key() + 1;
  }
  return true;
}

std::optional<Payer> SendLanes::payer_of_bytes(const SendLane* lane,
                                               std::uint64_t cost) const noexcept {
  if (cost <= bytes_) return Payer::connection;
  return lane != nullptr && cost <= lane->bytes ? std::optional(Payer::lane) : std::nullopt;
}

std::optional<Payer> SendLanes::payer_of_announcements(const SendLane& lane,
                                                       std::uint64_t count) const noexcept {
  if (count <= announcements_) return Payer::connection;
  return count <= lane.announcements ? std::optional(Payer::lane) : std::nullopt;
}

void SendLanes::spend_bytes(SendLane* lane, Payer payer, std::uint64_t cost) noexcept {
  if (payer == Payer::connection) return spend_bytes(cost);
  lane->bytes -= cost;
  lane->used = true;
}

void SendLanes::spend_announcements(SendLane& lane, Payer payer, std::uint64_t count) noexcept {
  (payer == Payer::lane ? lane.announcements : announcements_) -= count;
  lane.used |= payer == Payer::lane;
}

void SendLanes::ask_for_credit(SendLane& lane) {
  if (!has_lanes_ || lane.request != 0) return;
  if (lane.id.is_one_of_many()) {
    if (asking_ == most_lanes_with_credit) return;
    ++asking_;
  }
  lane.request = last_request_ = std::max(last_request_ + 1, 1U);
  lane.used = true;
  wire_.send_control(FrameKind::lane_request, lane.id.number(),
                     bytes_of(std::uint64_t{lane.request}));
}

void SendLanes::release(SendLane& lane) {
  wire_.send_control(FrameKind::lane_release, lane.id.number());
  lane.bytes = lane.announcements = lane.request = 0;
  lane.full = false;
  if (lane.id.is_one_of_many() && asking_-- == most_lanes_with_credit) ready_.append(stalled_);
}

void SendLanes::on_credit(const Credit& credit, std::uint64_t push_limit) noexcept {
  bytes_ += credit.bytes;
  announcements_ += credit.announcements;
  flags_ = has_lanes_ ? credit.flags : credit.flags != 0 ? Credit::full : 0;
  push_limit_ = has_lanes_ ? push_limit : 0;
  has_surplus_ |= has_lanes_ && (credit.bytes != 0 || credit.announcements != 0);
  while (SendLane* lane = stalled_.front()) make_ready(*lane);
  retry_those_behind();
}

// Credit for an earlier request was sent before the peer saw its release, and is void.
void SendLanes::on_lane_credit(LaneId id, const LaneCredit& credit) noexcept {
  SendLane* lane = find(id);
  if (lane == nullptr || lane->request == 0 || lane->request != credit.request) return;
  lane->bytes += credit.credit.bytes;
  lane->announcements += credit.credit.announcements;
  lane->full = (credit.credit.flags & Credit::full) != 0;
  if (!lane->queue.empty()) make_ready(*lane);
}

void SendLanes::return_idle_credit(TimePoint now, std::uint64_t sent) {
  if (next_look_ == TimePoint::max()) {
    if (!has_surplus_ && !has_idle_lanes_) return;
  } else if (now < next_look_) {
    return;
  } else if (wire_.clear()) {
    has_idle_lanes_ = false;
    for (auto next = lanes_.begin(); next != lanes_.end();) {
      SendLane& lane = (next++)->second;
      if (lane.request == 0 || !lane.queue.empty()) continue;
      if (!std::exchange(lane.used, false)) release(lane);
      tidy(lane);
    }
    if (sent == sent_at_last_look_ && std::exchange(has_surplus_, false)) {
      const Credit surplus{bytes_ - std::min(bytes_, initial_credit),
                           static_cast<std::uint32_t>(
                               announcements_ - std::min(announcements_, initial_announcements)),
                           0};
      bytes_ -= surplus.bytes;
      announcements_ -= surplus.announcements;
      wire_.send_control(FrameKind::credit_return, 0, bytes_of(surplus));
    }
  }
  sent_at_last_look_ = sent;
  next_look_ = has_surplus_ || has_idle_lanes_ ? now + idle_period : TimePoint::max();
}

}  // namespace ferry::detail
