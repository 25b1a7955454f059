#include "actors/worker/address_listeners.hpp"

#include <algorithm>

#include "actors/context/runtime.hpp"
#include "actors/endpoint/connecting/connecting.hpp"
#include "actors/listener/state.hpp"
#include "actors/worker/worker_address.hpp"
#include "actors/worker/worker_hosts.hpp"
#include "core/config/addressing.hpp"
#include "core/diagnostics/text.hpp"
#include "core/os/hosts.hpp"
#include "core/os/interfaces.hpp"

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

/// What peers dial to reach the listener at `bound`, best first.
std::vector<std::string> published_sockets(const Settings& settings, const WorkerHosts& hosts,
                                           const std::string& bound) {
  const auto parsed = parse_numeric(bound);
  const std::uint16_t port = parsed && !parsed->empty() ? port_of(parsed->front()) : 0;
  std::vector<std::string> sockets;
  const auto add = [&sockets](const std::string& socket) {
    if (std::ranges::count(sockets, socket) == 0) sockets.push_back(socket);
  };
  if (!settings.advertise_host.empty())
    add(with_port(advertised_host(settings), advertised_port(settings, port)));
  for (const std::string& host : hosts.published) add(with_port(host, port));
  // Another machine that dialled loopback would reach only itself.
  if (sockets.empty() ||
      (hosts.published.empty() && !is_loopback(bound) && !is_wildcard_host(hosts.bound)))
    add(bound);
  return sockets;
}

/// Whether a dial failed in the way that a firewall or a wrong address makes it fail.
bool found_no_path(const Error& error) {
  const std::error_code cause = error.error_code();
  return error.code() == Errc::timed_out || cause == std::errc::host_unreachable ||
         cause == std::errc::connection_refused || cause == std::errc::network_unreachable ||
         cause == std::errc::permission_denied;
}

}  // namespace

Task<Result<WorkerAddress>> AddressListeners::address_of(std::shared_ptr<WorkerState> worker,
                                                         std::string host) {
  const Settings& settings = worker->context().settings();
  if (!chooses_own_host(settings) || host.empty()) host = "127.0.0.1";
  auto& by_host = worker->address_listeners().by_host_;
  if (const auto known = by_host.find(host); known != by_host.end())
    co_return known->second.address;

  ListenerState::AcceptOptions options;
  FERRY_CO_TRY(const Nonce secret, make_nonce());
  options.address_secret = secret;
  options.on_request = [&state = *worker](ConnectionRequest request) {
    on_connection_request(state, std::move(request));
  };
  const auto hosts = co_await choose_worker_hosts(worker->loop(), settings, words(host));
  if (!hosts) co_return hosts.error().within("cannot give this worker an address at worker_host");
  auto listening = ListenerState::listen(worker, with_port(hosts->bound, 0), std::move(options));
  auto listener = co_await std::move(listening);
  if (!listener) {
    const bool is_foreign = listener.error().error_code() == std::errc::address_not_available;
    co_return listener.error().within(fmt::format(
        "cannot give this worker an address at {}{}", in_quotes(hosts->bound),
        is_foreign ? " (worker_host must be on this machine; for a translated address, set "
                     "advertise_host)"
                   : ""));
  }
  const auto sockets = published_sockets(settings, *hosts, listener->address());
  AddressFields fields{secret, sockets.front(), own_host_name()};
  fields.alternatives.assign(sockets.begin() + 1, sockets.end());
  const WorkerAddress address = encode(fields);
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
  destination.alternatives = fields.alternatives;
  destination.address_secret = fields.secret;
  destination.greeting = std::move(greeting);
  destination.name = std::move(name);
  destination.on_opening = std::move(on_opening);
  auto connecting = connect(worker, std::move(destination), target);
  if (is_loopback(fields.socket)) return connecting;
  auto advise = [machine = fields.machine,
                 socket = fields.socket](Result<Endpoint> outcome) -> Result<Endpoint> {
    if (outcome) return outcome;
    const Error& error = outcome.error();
    if (machine != own_host_name() && is_own_host(socket.substr(0, socket.rfind(':')))) {
      return error.within(fmt::format("{} has an address of this host, so set advertise_host there",
                                      in_quotes(machine)));
    }
    if (!found_no_path(error)) return outcome;
    return Error(error.code(),
                 fmt::format("{}; if that worker still runs on {}, set there: worker_host if this "
                             "is the wrong network, "
                             "advertise_host if it is behind NAT, or worker_ports to ports that "
                             "the firewall lets in",
                             error.message(), in_quotes(machine)),
                 error.error_code());
  };
  return std::move(connecting).then(std::move(advise));
}

}  // namespace ferry::detail
