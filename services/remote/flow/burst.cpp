#include "services/remote/flow/burst.hpp"

#include "services/remote/route/route.hpp"

namespace ferry::detail {
namespace {

/// About 240 small messages. They are charged to the budgets only when they are delivered.
constexpr std::uint64_t most_gathered_cost = std::uint64_t{64} << 10;

}  // namespace

void Burst::begin(const Packet& first, LaneKey lane, caf::strong_actor_ptr sender,
                  caf::strong_actor_ptr target) {
  std::uint64_t* packets_read = route_.incoming_lanes.count_of_free_lane(lane);
  if (packets_read == nullptr || first.target.node || first.sender.node) return;
  const auto id = caf::make_message_id(first.word);
  current_.emplace(Current{ShortPacket(first.target.id, first.sender.id, id), lane, packets_read,
                           first.target, std::move(target), std::move(sender), id});
}

void Burst::end() {
  if (!current_) return;
  deliver_gathered();
  current_.reset();
  // The next burst is for another actor, perhaps.
  route_.deliveries.wake_ups.take_any();
}

bool Burst::try_add(const ActiveMessage& message) {
  if (!current_ || message.id != packet_id_in(current_->lane) || message.data.device() != Device())
    return false;
  Current& burst = *current_;
  const auto packet = message.data.bytes();
  if (packet.size() > route_.most_received || !burst.start.is_start_of(packet)) return false;
  const auto rest = packet.subspan(burst.start.bytes().size());
  SharedContent content = read_scalars(rest);
  if (!content && !try_read(rest, content)) return false;
  ++*burst.packets_read;
  Delivery delivery{burst.sender, burst.id, std::move(content), burst.lane,
                    packet.size() + actor_message_overhead};
  if (route_.deliveries.wake_ups.take_any()) burst.gathers = true;
  if (burst.gathers) {
    gather(std::move(delivery));
  } else {
    route_.deliveries.add(burst.key, burst.target, std::move(delivery));
    route_.give_way_to_receiver();
  }
  return true;
}

bool Burst::try_read(std::span<const std::byte> bytes, SharedContent& content) {
  caf::message message;
  const auto read = read_message(bytes, route_.imports.registry(), message);
  route_.imports.after_reading();
  if (!read || Marker::is_in(message)) return false;
  content = content_of(std::move(message));
  return true;
}

void Burst::gather(Delivery&& delivery) {
  gathered_cost_ += delivery.cost;
  gathered_.push_back(std::move(delivery));
  if (gathered_cost_ >= most_gathered_cost) return deliver_gathered();
  gathered_since_look_ = true;
  if (!std::exchange(look_is_scheduled_, true)) look_later();
}

void Burst::look_later() {
  route_.loop->follow_up([this, alive = route_.shared_from_this()] { deliver_unless_more_come(); });
}

void Burst::deliver_unless_more_come() {
  Loop& loop = *route_.loop;
  look_is_scheduled_ = std::exchange(gathered_since_look_, false) && has_own_thread_ &&
                       !gathered_.empty() && !loop.has_more_to_run() && !loop.closed();
  if (!look_is_scheduled_) return deliver_gathered();
  // The next turn's messages are queued behind this job, and ahead of the look that it asks for.
  loop.defer([this, alive = route_.shared_from_this()] { look_later(); });
}

void Burst::deliver_gathered() {
  if (gathered_.empty() || !current_) return;
  route_.deliveries.wake_ups.after([this, &burst = *current_] {
    for (Delivery& delivery : gathered_)
      route_.deliveries.add(burst.key, burst.target, std::move(delivery));
  });
  gathered_.clear();
  gathered_cost_ = 0;
  route_.loop->give_way();
}

}  // namespace ferry::detail
