#include "transports/verbs/device/completion_channel.hpp"

#include <fcntl.h>

namespace ferry::detail::verbs {

Result<std::shared_ptr<CompletionChannel>> CompletionChannel::open(Loop& loop,
                                                                   std::shared_ptr<Domain> domain) {
  auto self = std::make_shared<CompletionChannel>(loop, std::move(domain));
  self->channel_.reset(::ibv_create_comp_channel(self->domain->device.get()));
  if (!self->channel_) return os_error("cannot create a completion channel");
  if (::fcntl(self->channel_->fd, F_SETFL, O_NONBLOCK) != 0)
    return os_error("cannot set up an RDMA event descriptor");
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

}  // namespace ferry::detail::verbs
