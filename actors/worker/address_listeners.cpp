#include "actors/worker/address_listeners.hpp"

#include <algorithm>

#include "actors/context/runtime.hpp"
#include "actors/endpoint/connecting/connecting.hpp"
#include "actors/listener/state.hpp"
#include "actors/worker/worker_address.hpp"
#include "core/diagnostics/text.hpp"
#include "core/os/hosts.hpp"

namespace ferry::detail {
namespace {

void on_connection_request(WorkerState& worker, ConnectionRequest request) {
  if (!request.greeting().empty())
    return worker.context().runtime().services().on_greeting(worker, std::move(request));
  const auto keep = [log = worker.context().log()](Result<Endpoint> endpoint) {
    endpoint ? std::move(*endpoint).detach() : log.info("{}", endpoint.error().message());
  };
  std::move(request).accept().then(keep).detach();
}

}  // namespace

Task<Result<WorkerAddress>> AddressListeners::address_of(std::shared_ptr<WorkerState> worker,
                                                         std::string host) {
  if (const std::string& set = worker->context().settings().worker_host; !set.empty()) host = set;
  if (host.empty()) host = "127.0.0.1";
  auto& by_host = worker->address_listeners().by_host_;
  if (const auto known = by_host.find(host); known != by_host.end())
    co_return known->second.address;

  ListenerState::AcceptOptions options;
  FERRY_CO_TRY(const Nonce secret, make_nonce());
  options.address_secret = secret;
  options.on_request = [&state = *worker](ConnectionRequest request) {
    on_connection_request(state, std::move(request));
  };
  auto listening = ListenerState::listen(
      worker, with_port(host_of_interface(host).value_or(host), 0), std::move(options));
  auto listener = co_await std::move(listening);
  if (!listener)
    co_return listener.error().within("cannot give this worker an address at " + in_quotes(host));
  const WorkerAddress address = encode(AddressFields{secret, listener->address(), own_host_name()});
  // A concurrent call may have added a listener for this host meanwhile. If so, that one is kept.
  co_return by_host.try_emplace(host, Entry{std::move(*listener), address}).first->second.address;
}

bool AddressListeners::has(const WorkerAddress& address) const noexcept {
  return std::ranges::any_of(by_host_,
                             [&](const auto& entry) { return entry.second.address == address; });
}

Future<Endpoint> connect_by_address(WorkerState& worker, const WorkerAddress& address,
                                    std::string greeting, std::string name, OnOpening on_opening) {
  const AddressFields fields = fields_of(address);
  std::string target = fmt::format("the worker at {}", in_quotes(fields.socket));
  if (is_loopback(fields.socket) && fields.machine != own_host_name()) {
    target +=
        fmt::format(" (that is loopback on {}; set worker_host there)", in_quotes(fields.machine));
  }
  Destination destination(fields.socket);
  destination.address_secret = fields.secret;
  destination.greeting = std::move(greeting);
  destination.name = std::move(name);
  destination.on_opening = std::move(on_opening);
  return connect(worker, std::move(destination), target);
}

}  // namespace ferry::detail
