// Rank 0's part in forming a group: it listens, waits for the others, and tells them the outcome.

#include <fmt/format.h>

#include <algorithm>

#include "actors/worker/worker_address.hpp"
#include "core/config/addressing.hpp"
#include "core/os/hosts.hpp"
#include "core/os/interfaces.hpp"
#include "services/group/outcome.hpp"
#include "services/group/start/arrivals.hpp"

namespace ferry::detail {
namespace {

using Hosts = std::vector<std::string>;

/// How long a port that is in use gets to become free. The process that rank 0 replaces may still
/// be exiting, or another job may be meeting there.
constexpr std::chrono::seconds wait_for_master_port{2};

/// Whether rank 0 listens on every interface. What a name or a translated address means to the
/// other hosts cannot be seen from here.
bool listens_everywhere(const Settings& settings, const Meeting& meeting) {
  if (!may_listen_beyond_loopback(settings) || is_wildcard_host(meeting.host)) return false;
  const auto address = numeric_host(meeting.host);
  const std::string host = address ? host_of(*address) : normalized(meeting.host);
  // Scripts written for PyTorch often give rank 0 one of these, and the others its real address.
  if (host == "localhost" || host == "127.0.0.1" || host == "127.0.1.1" || host == "[::1]")
    return !settings.secret.empty() && !meeting.is_on_one_host;
  return !is_own_host(host);
}

/// The IP addresses that `meeting.host` stands for, loopback first, once it can be resolved.
Task<Result<Hosts>> resolve_own_name(const Worker& worker, const Meeting& meeting,
                                     TimePoint deadline) {
  Loop& loop = Access::state(worker)->loop();
  for (const TimePoint start = Clock::now();;) {
    auto addresses =
        co_await resolve(loop, with_port(meeting.host, 0)).timeout(deadline - Clock::now());
    if (addresses) {
      Hosts hosts;
      for (const bool is_local : {true, false}) {
        for (const SocketAddress& address : *addresses) {
          if (address.is_local() == is_local) hosts.push_back(host_of(address));
        }
      }
      co_return hosts;
    }
    const Nanoseconds pause = pause_before_retry(start, 0);
    FERRY_CO_TRY(co_await worker.sleep(std::min<Nanoseconds>(pause, deadline - Clock::now())));
    if (Clock::now() >= deadline) co_return Error(Errc::timed_out, addresses.error().message());
  }
}

/// Listens on each of `hosts` if `all`, and otherwise on the first that this machine can have.
Task<Result<std::vector<Listener>>> listen_on_port(const Worker& worker, const Hosts& hosts,
                                                   bool all, std::uint16_t port, bool is_spare,
                                                   const std::shared_ptr<Arrivals>& arrivals) {
  const auto screen = [arrivals, is_spare](ConnectionRequest request) {
    arrivals->on_request(std::move(request), is_spare);
  };
  std::vector<Listener> listeners;
  for (const std::string& host : hosts) {
    auto listener = co_await worker.listen(with_port(host, port), screen);
    if (listener) {
      listeners.push_back(std::move(*listener));
      if (!all) break;
    } else if (all || &host == &hosts.back() ||
               listener.error().error_code() == std::errc::address_in_use) {
      co_return listener.error();
    }
  }
  co_return std::move(listeners);
}

Task<Result<std::vector<Listener>>> listen_for_ranks(const Worker& worker, const Meeting& meeting,
                                                     const std::shared_ptr<Arrivals>& arrivals,
                                                     TimePoint deadline) {
  const bool everywhere = listens_everywhere(Access::state(worker)->context().settings(), meeting);
  Hosts hosts = wildcard_hosts();
  if (!everywhere) {
    FERRY_CO_TRY(hosts, co_await resolve_own_name(worker, meeting, deadline));
  }
  const TimePoint start = Clock::now();
  for (std::size_t index = 0;; index = (index + 1) % meeting.ports.size()) {
    auto listeners = co_await listen_on_port(worker, hosts, everywhere, meeting.ports[index],
                                             meeting.is_spare(index), arrivals);
    if (listeners || listeners.error().error_code() != std::errc::address_in_use)
      co_return std::move(listeners);
    if (index + 1 < meeting.ports.size()) continue;
    if (Clock::now() >= std::min(deadline, start + wait_for_master_port)) {
      co_return Error(
          Errc::system,
          fmt::format(
              "{}{}; choose another MASTER_PORT or GroupOptions::port", listeners.error().message(),
              index > 0 ? fmt::format(" (it tried {})", fmt::join(meeting.ports, ", ")) : ""),
          listeners.error().error_code());
    }
    FERRY_CO_TRY(co_await worker.sleep(pause_before_retry(start, 0)));
  }
}

/// The IP address that a rank has beyond loopback. Its connection may come from a proxy on this
/// machine, and then only its worker address tells.
std::optional<SocketAddress> origin_of_rank(const Arrivals::Place& place) {
  const AddressFields fields = fields_of(place.address);
  Hosts sockets{place.peer_address, fields.socket};
  sockets.insert(sockets.end(), fields.alternatives.begin(), fields.alternatives.end());
  for (const std::string& socket : sockets) {
    const auto parsed = parse_numeric(socket);
    if (parsed && !parsed->empty() && !parsed->front().is_local()) return parsed->front();
  }
  return std::nullopt;
}

struct MasterHosts {
  Hosts hosts;  ///< At which the ranks reach this machine, best first. Empty for loopback.
  bool has_remote_rank = false;
};

MasterHosts hosts_facing_ranks(const Settings& settings, const Meeting& meeting,
                               const Arrivals& arrivals) {
  MasterHosts facing;
  const auto add = [&facing](const std::string& host) {
    if (std::ranges::count(facing.hosts, host) == 0) facing.hosts.push_back(host);
  };
  if (!may_listen_beyond_loopback(settings)) return facing;
  const auto given = numeric_host(meeting.host);
  const bool is_given = given && !given->is_local() && is_own_host(meeting.host);
  Hosts for_local_ranks;
  for (const auto& place : arrivals.places()) {
    const auto origin = place ? origin_of_rank(*place) : std::nullopt;
    if (!origin) continue;
    const auto host = host_towards(*origin);
    if (!host) continue;
    // A machine sends to its own address from that address.
    const bool is_remote = *host != host_of(*origin);
    facing.has_remote_rank |= is_remote;
    is_remote ? add(*host) : for_local_ranks.push_back(*host);
  }
  if (is_given) {
    facing.hosts = {host_of(*given)};
  } else if (!facing.has_remote_rank) {
    if (!for_local_ranks.empty()) add(for_local_ranks.front());
  } else if (!is_loopback_host(meeting.host) && !is_wildcard_host(meeting.host)) {
    // Behind NAT, this is the only address that is known to lead here.
    add(given ? host_of(*given) : meeting.host);
  }
  return facing;
}

/// Asks the ranks that came over loopback to enrol again, with an address at `hosts`. Gives whether
/// there were any.
bool move_ranks_off_loopback(Arrivals& arrivals, const Hosts& hosts) {
  bool any = false;
  for (std::size_t rank = 0; rank < arrivals.places().size(); ++rank) {
    const auto place = arrivals.places()[rank];
    if (!place || !place->enrolment.can_change_host ||
        !is_loopback(fields_of(place->address).socket))
      continue;
    any = true;
    auto endpoint = arrivals.dismiss(rank);
    if (!endpoint) continue;
    const Error request(enrol_again, joined(hosts, " "));
    ignore(endpoint->send_copy(meeting_outcome_tag, encode_outcome(request)));
    ignore(std::move(*endpoint).close());
  }
  return any;
}

Error with_listening_advice(const Error& error, const Meeting& meeting,
                            const std::vector<Listener>& listeners) {
  Hosts bound;
  for (const Listener& listener : listeners) bound.push_back(listener.address());
  std::string advice =
      "check that every rank runs with the same secret, and that MASTER_ADDR and MASTER_PORT lead "
      "there from "
      "its host, through any firewall";
  if (meeting.is_on_one_host) {
    advice = "check that every rank runs";
  } else if (is_loopback(bound.front())) {
    advice =
        "only this host can reach that, so ranks on other hosts need a MASTER_ADDR that leads "
        "here, and secret or secret_file on every rank";
  }
  return make_error(error.code(), "{}; rank 0 listened on {} for {} {}: {}", error.message(),
                    joined(bound, " and "), meeting.host_origin, in_quotes(meeting.host), advice);
}

Task<Result<Roster>> collect_roster(const Worker& worker, const Meeting& meeting,
                                    Arrivals& arrivals, const std::vector<Listener>& listeners) {
  const auto& state = Access::state(worker);
  const Settings& settings = state->context().settings();
  if (!chooses_own_host(settings)) {
    // A mistake in the options is reported before the wait.
    FERRY_CO_TRY(co_await AddressListeners::address_of(state, std::string()));
  }
  for (;;) {
    const Result<void> arrived = co_await arrivals.await_all();
    if (!arrived) co_return with_listening_advice(arrived.error(), meeting, listeners);
    MasterHosts facing = hosts_facing_ranks(settings, meeting, arrivals);
    // A machine that has only IPv6 may lack 127.0.0.1.
    if (facing.hosts.empty() && meeting.size > 1 &&
        arrivals.places().back()->peer_address.starts_with("[::1]"))
      facing.hosts = {"[::1]"};
    if (facing.has_remote_rank && move_ranks_off_loopback(arrivals, facing.hosts)) continue;
    Roster roster;
    for (const auto& place : arrivals.places()) {
      if (place) roster.addresses.push_back(place->address);
    }
    const auto places = arrivals.places();
    const auto own = co_await AddressListeners::address_of(state, joined(facing.hosts, " "));
    if (!own) co_return own.error().within("rank 0");
    if (places != arrivals.places()) continue;
    roster.addresses.insert(roster.addresses.begin(), *own);
    co_return roster;
  }
}

Task<void> tell_all(std::vector<Endpoint> ranks, const Result<Roster>& roster) {
  const std::string outcome = roster ? "" : encode_outcome(roster.error());
  std::string text;
  if (roster) {
    for (const WorkerAddress& address : roster->addresses) text += address.text() + ' ';
  }
  const Bytes list = Bytes::copy_of(text);
  std::vector<Future<void>> closes;
  for (Endpoint& rank : ranks) {
    ignore(rank.send_copy(meeting_outcome_tag, outcome));
    if (roster) ignore(rank.send(meeting_addresses_tag, list).then([](const auto&) {}));
    closes.push_back(std::move(rank).close());
  }
  // Failures are ignored: a rank that has died meanwhile is noticed when it is first needed.
  for (Future<void>& closing : closes) static_cast<void>(co_await closing);
}

}  // namespace

Task<Result<Roster>> gather_ranks(const Worker& worker, const Meeting& meeting,
                                  Nanoseconds timeout) {
  const TimePoint deadline = Clock::now() + timeout;
  const auto arrivals = std::make_shared<Arrivals>(Access::state(worker), meeting, timeout);
  std::vector<Listener> listeners;
  if (meeting.size > 1) {
    auto listening = co_await listen_for_ranks(worker, meeting, arrivals, deadline);
    if (!listening) {
      co_return listening.error().within(
          fmt::format("{} {}", meeting.host_origin, in_quotes(meeting.host)));
    }
    listeners = std::move(*listening);
  }
  const Result<Roster> roster = co_await collect_roster(worker, meeting, *arrivals, listeners);
  std::vector<Endpoint> ranks = co_await arrivals->finish();
  // Close before answering. Otherwise a rank that goes straight on to form its next group could
  // reach this listener.
  for (Listener& listener : listeners) {
    FERRY_CO_TRY(co_await std::move(listener).close());
  }
  co_await tell_all(std::move(ranks), roster);
  co_return roster;
}

}  // namespace ferry::detail
