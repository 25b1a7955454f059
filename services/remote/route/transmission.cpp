#include "services/remote/route/transmission.hpp"

#include "services/remote/route/route.hpp"

namespace ferry::detail {

Transmission::Transmission(Import& to, caf::strong_actor_ptr sender, caf::message_id id,
                           std::uint64_t cost)
    : way_(to.shared_from_this()),
      route_(to.route.get()),
      to_(to.proxy.ctrl()),
      sender_(std::move(sender)),
      id_(id),
      cost_(cost) {
  if (id_.is_response()) route_->answers.add(to_.get(), sender_.get(), cost_);
}

Transmission::~Transmission() {
  if (!id_.is_response()) return;
  route_->answers.remove(to_.get(), sender_.get(), cost_);
  if (route_->loop->is_current()) route_->deliveries.look_soon();
}

void Transmission::on_refused(const Error& reason) const {
  const caf::error failure = to_caf_error(reason);
  if (id_.is_request()) {
    // A request that is delegated back to its own node is not among the open ones.
    if (route_->requests.take(route_->key_of(sender_), id_) || as_proxy(sender_) != nullptr)
      bounce(sender_, id_, failure);
  } else if (sender_) {
    // The error has no sender, so that if it is refused too it is not replaced by yet another.
    route_->outbox.send(*way_, nullptr, id_, caf::make_message(failure));
  }
}

}  // namespace ferry::detail
