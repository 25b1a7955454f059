#include "services/remote/routing/lost_connections.hpp"

#include "services/remote/route/route.hpp"

namespace ferry::detail {

LostConnections::LostConnections(Route& route)
    : route_(route), patience_([this] {
        route_.post([this] {
          awaited_ = 0;
          resume();
        });
      }) {}

void LostConnections::tell(std::uint64_t serial) {
  if (route_.has_lanes()) route_.tell({PacketKind::lost, {}, {}, serial});
}

void LostConnections::on_lost(std::uint64_t peer_serial) {
  for (const auto& other : route_.node->routes.all_direct(route_.peer_node)) {
    if (other.get() == &route_ || other->peer_serial != peer_serial) continue;
    other->abort(make_error(Errc::peer_lost, "{} has lost this connection, and said so on another",
                            other->peer_name));
    if (releasing_) continue;
    ++awaited_;
    route_.loop->start(patience_,
                       Clock::now() + route_.worker().context().settings().close_timeout);
    other->after_end([this, route = route_.shared_from_this()] {
      route->post([this] {
        if (awaited_ > 0) --awaited_;
        resume();
      });
    });
  }
}

void LostConnections::keep(ActiveMessage& message) {
  Charge charge =
      route_.charge(lane_of_id(message.id), message.data.size() + actor_message_overhead);
  kept_.push_back({message.id, Buffer::copy_of(message.header.bytes()), std::move(message.data),
                   std::move(charge)});
}

void LostConnections::resume() {
  while (awaited_ == 0 && !kept_.empty() && !route_.has_ended()) {
    Kept next = std::move(kept_.front());
    kept_.pop_front();
    route_.read(next.id, next.header.bytes(), std::move(next.data));
  }
  if (awaited_ == 0) patience_.stop();
}

void LostConnections::release_all() {
  releasing_ = true;
  awaited_ = 0;
  resume();
  kept_.clear();
}

}  // namespace ferry::detail
