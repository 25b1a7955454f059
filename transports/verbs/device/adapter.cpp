#include "transports/verbs/device/adapter.hpp"

#include <fcntl.h>

#include "core/config/units.hpp"

namespace ferry::detail::verbs {

Result<std::shared_ptr<Adapter>> Adapter::open(Loop& loop, const std::string& device,
                                               const Settings& settings) {
  auto self = std::make_shared<Adapter>(loop, settings);
  FERRY_TRY(self->domain, Domain::open(device, settings));
  FERRY_TRY(self->channel, CompletionChannel::open(loop, self->domain));
  FERRY_TRY(self->probe_target_,
            OwnMemory::allocate(*self->domain, probe_size, IBV_ACCESS_REMOTE_WRITE));
  self->registrations = std::make_shared<RegistrationCache>(loop, self->domain);
  const int events = self->domain->device->async_fd;
  if (::fcntl(events, F_SETFL, O_NONBLOCK) != 0)
    return os_error("cannot set up an RDMA event descriptor");
  FERRY_TRY(self->watch(loop, events, EPOLLIN));
  return self;
}

Adapter::~Adapter() {
  unwatch();
  if (registrations) registrations->clear();
}

Result<std::shared_ptr<ReceivePool>> Adapter::admit_link() {
  auto pool = pool_.lock();
  while (!pool || !pool->admit()) {
    FERRY_TRY(pool, ReceivePool::create(domain, settings.verbs_shared_receives));
  }
  pool_ = pool;
  return pool;
}

// A queue pair's own errors show in its completions, or when its peer gives it up.
std::size_t Adapter::on_events(std::uint32_t /*events*/) noexcept {
  ibv_async_event event{};
  if (::ibv_get_async_event(domain->device.get(), &event) == 0) {
    ::ibv_ack_async_event(&event);
  } else if (errno == EAGAIN || errno == EINTR) {
    return 0;
  } else {
    event.event_type = IBV_EVENT_DEVICE_FATAL;
  }
  const ibv_event_type type = event.event_type;
  if (type == IBV_EVENT_PORT_ACTIVE) outages_.erase(event.element.port_num);
  if (type == IBV_EVENT_PORT_ERR) {
    outages_.try_emplace(event.element.port_num, Clock::now() + settings.heartbeat_timeout);
    end_outages();
  }
  if (type != IBV_EVENT_DEVICE_FATAL && type != IBV_EVENT_SRQ_ERR && type != IBV_EVENT_CQ_ERR)
    return 0;
  unwatch();
  const Error cause =
      make_error(Errc::peer_lost, "{} reports: {}", domain->name(), ::ibv_event_type_str(type));
  for (User* user : users) user->on_adapter_failure(cause);
  if (on_failure) on_failure(cause);
  return 1;
}

void Adapter::end_outages() noexcept {
  TimePoint next = TimePoint::max();
  std::erase_if(outages_, [&, now = Clock::now()](const auto& outage) {
    if (now < outage.second) {
      next = std::min(next, outage.second);
      return false;
    }
    for (User* user : users) {
      if (user->port_number() != outage.first) continue;
      user->on_adapter_failure(make_error(Errc::peer_lost, "port {} of {} has been down for {}",
                                          outage.first, domain->name(),
                                          format_duration(settings.heartbeat_timeout)));
    }
    return true;
  });
  if (next != TimePoint::max()) loop.start(outage_alarm_, next);
}

}  // namespace ferry::detail::verbs
