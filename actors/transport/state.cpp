#include "actors/transport/state.hpp"

#include <algorithm>

#include "actors/endpoint/state.hpp"
#include "ferry/try.hpp"

namespace ferry::detail {

TransportState::TransportState(WorkerState& worker, std::string_view name,
                               std::shared_ptr<Transport> transport)
    : worker_(worker),
      name_(name),
      transport_(std::move(transport)),
      links_(dynamic_cast<LinkTransport*>(transport_.get())) {
  transport_->set_failure_handler([this](const TransportFailure& failure) { on_failure(failure); });
}

Result<void> TransportState::start() {
  if (starts_++ > 0) FERRY_TRY(transport_->restart());
  running_ = true;
  links_lost_ = false;
  return {};
}

void TransportState::on_failure(const TransportFailure& failure) {
  if (!running_) return;
  if (failure_) {
    failure_->ends_links |= failure.ends_links;
    return;
  }
  failure_ = failure;
  actor_.exit(failure.cause);
}

// If the transport did not report a failure, as when its actor is killed, its state is unknown. Its
// links then count as lost.
void TransportState::on_actor_exit(const Error& reason) {
  running_ = false;
  why_down_ = reason.within("it was restarting").message();
  links_lost_ = !failure_ || failure_->ends_links;
  times_links_lost_ += links_lost_ ? 1 : 0;
  failure_.reset();
  transport_->stop(reason);
}

void TransportState::on_given_up(const Error& cause) {
  given_up_ = true;
  why_down_ = cause.message();
}

Task<LinkResult> TransportState::make_link(SetupChannel& channel, Role role) {
  if (!links_lost_) {
    const std::uint64_t losses_before = times_links_lost_;
    auto setup = role == Role::dialler ? links_->dial(channel) : links_->accept(channel);
    FERRY_CO_TRY(auto link, co_await std::move(setup));
    // The worker ends only the endpoints that exist when a transport fails, so a link that was
    // being set up meanwhile has to be dropped here.
    if (times_links_lost_ == losses_before) {
      ++links_made_;
      co_return std::move(link);
    }
  }
  co_return make_error(Errc::closed, "the {} transport stopped during the handshake", name_);
}

TransportStatus TransportState::describe() const {
  TransportStatus status{std::string(name_), {}, starts_ - 1, {}};
  for (const TransportInfo& info : worker_.context().transports()) {
    if (info.name == name_) status.devices = info.devices;
  }
  status.counters["endpoints"] = static_cast<std::uint64_t>(std::ranges::count_if(
      worker_.children().endpoints(), [this](const auto& each) { return each->uses(*this); }));
  if (makes_links()) status.counters["links_made"] = links_made_;
  transport_->describe(status);
  return status;
}

}  // namespace ferry::detail
