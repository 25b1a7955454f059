#include "actors/worker/worker_hosts.hpp"

#include <algorithm>

#include "core/config/addressing.hpp"
#include "core/diagnostics/text.hpp"
#include "core/os/hosts.hpp"
#include "core/os/interfaces.hpp"
#include "ferry/try.hpp"

namespace ferry::detail {
namespace {

/// For one listener. Where none takes both IP versions, it takes that of `host`.
std::string wildcard_for(const std::string& host) {
  const auto address = numeric_host(host);
  const auto wildcards = wildcard_hosts();
  return address && address->family() == AF_INET6 ? wildcards.back() : wildcards.front();
}

/// With or without a domain.
bool is_own_name(const std::string& host) {
  const auto first_label = [](const std::string& name) {
    return normalized(name.substr(0, name.find('.')));
  };
  return first_label(host) == first_label(own_host_name()) && first_label(host) != "localhost" &&
         !numeric_host(host);
}

Task<Result<WorkerHosts>> hosts_by_worker_host(Loop& loop, const Settings& settings) {
  WorkerHosts hosts;
  hosts.bound = host_of_interface(settings.worker_host).value_or(settings.worker_host);
  if (is_wildcard_host(hosts.bound)) hosts.published = external_hosts();
  if (!is_own_name(hosts.bound) || !may_listen_beyond_loopback(settings)) co_return hosts;
  FERRY_CO_TRY(const auto addresses, co_await resolve(loop, with_port(hosts.bound, 0)));
  const auto external = std::ranges::find_if_not(addresses, &SocketAddress::is_local);
  if (external == addresses.begin()) co_return hosts;
  // Debian maps a machine's own name to loopback, while other machines get a real address for it.
  if (external != addresses.end() && is_own_host(host_of(*external))) {
    hosts.bound = host_of(*external);
  } else {
    hosts.published = external_hosts();
    hosts.published.insert(hosts.published.begin(), hosts.bound);
    hosts.bound = wildcard_for(hosts.bound);
  }
  co_return hosts;
}

}  // namespace

Task<Result<WorkerHosts>> choose_worker_hosts(Loop& loop, const Settings& settings,
                                              std::vector<std::string> wanted) {
  if (!settings.worker_host.empty()) co_return co_await hosts_by_worker_host(loop, settings);
  WorkerHosts hosts;
  if (const std::string advertised = advertised_host(settings); advertised.empty()) {
    hosts.bound = wanted.empty() ? "127.0.0.1" : wanted.front();
    if (wanted.size() > 1 && std::ranges::count_if(wanted, is_own_host) > 1)
      hosts.bound = wildcard_for(hosts.bound);
    if (wanted.size() > 1) hosts.published = std::move(wanted);
  } else if (is_loopback_host(advertised)) {
    hosts.bound = advertised;
  } else {
    // Translated connections may arrive on any interface.
    hosts.bound = wildcard_for(advertised);
    hosts.published = external_hosts();
  }
  co_return hosts;
}

}  // namespace ferry::detail
