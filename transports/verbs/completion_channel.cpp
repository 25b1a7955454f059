#include "transports/verbs/completion_channel.hpp"

#include <fcntl.h>

namespace ferry::detail::verbs {
namespace {

Result<void> make_nonblocking(int fd) {
  if (::fcntl(fd, F_SETFL, O_NONBLOCK) != 0)
    return os_error("cannot set up an RDMA event descriptor");
  return {};
}

}  // namespace

Result<std::shared_ptr<CompletionChannel>> CompletionChannel::open(Loop& loop,
                                                                   std::shared_ptr<Domain> domain) {
  auto self = std::make_shared<CompletionChannel>(loop, std::move(domain));
  self->channel_.reset(::ibv_create_comp_channel(self->domain->device.get()));
  if (!self->channel_) return os_error("cannot create a completion channel");
  FERRY_TRY(make_nonblocking(self->channel_->fd));
  FERRY_TRY(self->watch(loop, self->channel_->fd, EPOLLIN));
  return self;
}

// The descriptor stays readable while there are more, so a failed read is not waited for.
std::size_t CompletionChannel::on_events(std::uint32_t events) noexcept {
  ibv_cq* queue = nullptr;
  void* poller = nullptr;
  if (::ibv_get_cq_event(get(), &queue, &poller) == 0) {
    ::ibv_ack_cq_events(queue, 1);
    loop.activate(*static_cast<Poller*>(poller));
  } else if ((events & (EPOLLERR | EPOLLHUP)) != 0 || errno == EIO) {
    unwatch();
  }
  return 0;
}

Result<void> DeviceWatch::start(Loop& loop) {
  FERRY_TRY(make_nonblocking(domain_->device->async_fd));
  return watch(loop, domain_->device->async_fd, EPOLLIN);
}

// A queue pair's own errors show in its completions, or when its peer gives it up.
std::size_t DeviceWatch::on_events(std::uint32_t /*events*/) noexcept {
  ibv_async_event event{};
  if (::ibv_get_async_event(domain_->device.get(), &event) == 0) {
    ::ibv_ack_async_event(&event);
  } else if (errno == EAGAIN || errno == EINTR) {
    return 0;
  } else {
    event.event_type = IBV_EVENT_DEVICE_FATAL;
  }
  const ibv_event_type type = event.event_type;
  if (type != IBV_EVENT_DEVICE_FATAL && type != IBV_EVENT_SRQ_ERR && type != IBV_EVENT_CQ_ERR &&
      (type != IBV_EVENT_PORT_ERR || event.element.port_num != port))
    return 0;
  unwatch();
  on_failure_(
      make_error(Errc::peer_lost, "{} reports: {}", domain_->name(), ::ibv_event_type_str(type)));
  return 1;
}

}  // namespace ferry::detail::verbs
