#include "transports/tcp/transport.hpp"

#include <ifaddrs.h>
#include <net/if.h>

#include <algorithm>

#include "ferry/try.hpp"
#include "transports/tcp/link.hpp"

namespace ferry::detail::tcp {
namespace {

/// The connection's socket becomes the link, so the setup is one empty "ready" message each way.
class SocketTransport final : public LinkTransport {
 public:
  explicit SocketTransport(Loop& loop) : loop_(loop) { renew_pool(); }

  Task<LinkResult> dial(SetupChannel& channel) override {
    const std::string ready;
    FERRY_CO_TRY(co_await channel.send(ready));
    FERRY_CO_TRY(co_await channel.receive());
    co_return std::make_unique<SocketLink>(loop_, shared_, channel.take_tls());
  }

  Task<LinkResult> accept(SetupChannel& channel) override {
    const std::string ready;
    FERRY_CO_TRY(co_await channel.receive());
    FERRY_CO_TRY(co_await channel.send(ready));
    co_return std::make_unique<SocketLink>(loop_, shared_, channel.take_tls());
  }

  // Links that are still open keep the old pool until they are destroyed.
  void stop(const Error& /*reason*/) noexcept override { shared_->buffers.close(); }

  Result<void> restart() override {
    renew_pool();
    return {};
  }

  void describe(TransportStatus& status) const override {
    status.counters["idle_buffer_bytes"] = shared_->buffers.idle_bytes();
  }

 private:
  // A link that gets no buffer ends by itself, and the others can go on with those that they have.
  void renew_pool() {
    shared_ = std::make_shared<SharedState>([this](const Error& cause) { fail({cause, false}); });
  }

  Loop& loop_;
  std::shared_ptr<SharedState> shared_;
};

// The list is only for information, so a failure is not an error: sockets can work where interfaces
// cannot be listed.
Result<std::vector<std::string>> interfaces() {
  std::vector<std::string> names;
  ifaddrs* list = nullptr;
  if (::getifaddrs(&list) != 0) return names;
  for (const ifaddrs* entry = list; entry != nullptr; entry = entry->ifa_next) {
    const int family = entry->ifa_addr != nullptr ? entry->ifa_addr->sa_family : AF_UNSPEC;
    const bool usable =
        (entry->ifa_flags & IFF_UP) != 0 && (family == AF_INET || family == AF_INET6);
    if (usable && std::ranges::count(names, entry->ifa_name) == 0)
      names.emplace_back(entry->ifa_name);
  }
  ::freeifaddrs(list);
  return names;
}

std::shared_ptr<LinkTransport> create(Loop& loop, const Settings& /*settings*/) {
  return std::make_shared<SocketTransport>(loop);
}

}  // namespace

Backend backend() { return {"tcp", interfaces, create, false}; }

}  // namespace ferry::detail::tcp
