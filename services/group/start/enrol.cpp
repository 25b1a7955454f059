// The part of each rank but 0 in forming a group: it dials rank 0 until that has answered.

#include <fmt/format.h>

#include <algorithm>

#include "actors/endpoint/connecting/connecting.hpp"
#include "actors/worker/worker_address.hpp"
#include "core/config/addressing.hpp"
#include "core/os/hosts.hpp"
#include "core/os/interfaces.hpp"
#include "core/runtime/task_set.hpp"
#include "core/runtime/waits.hpp"
#include "services/group/outcome.hpp"
#include "services/group/ranks.hpp"
#include "services/group/start/meeting.hpp"

namespace ferry::detail {
namespace {

/// How much longer than its timeout a rank waits for rank 0 to say who is missing.
constexpr std::chrono::seconds outcome_grace{2};

/// How long an address may be silent before the name is looked up again. It allows for a lost SYN.
constexpr std::chrono::milliseconds silent_address_limit{1500};

/// How much later each port is first dialled than the one before it.
constexpr std::chrono::milliseconds spare_port_delay{100};

/// What one rank's attempts share.
struct Enrolling {
  Enrolling(std::shared_ptr<WorkerState> its_worker, Meeting its_meeting, Nanoseconds its_timeout)
      : worker(std::move(its_worker)),
        meeting(std::move(its_meeting)),
        timeout(its_timeout),
        start(Clock::now()),
        ports(meeting.ports.size()) {}

  [[nodiscard]] const Settings& settings() const { return worker->context().settings(); }
  [[nodiscard]] Nanoseconds time_left() const { return start + timeout - Clock::now(); }

  struct Port {
    Error failure{Errc::timed_out, "no answer"};  ///< Of the last attempt.
    std::string misleading;  ///< The last address that took the connection and was not rank 0.
  };

  std::shared_ptr<WorkerState> worker;
  Meeting meeting;
  Nanoseconds timeout;
  TimePoint start;
  std::vector<Port> ports;
  std::string hosts;        ///< For the worker address, if rank 0 has named them.
  std::string socket;       ///< Of the last worker address that was sent.
  std::string master_host;  ///< The IP address at which rank 0 has last admitted this rank.
  bool dials_only_loopback = false;
};

/// An error ends the joining. No value means that a later attempt may succeed.
template <class T>
using Attempt = Result<std::optional<T>>;

Task<Attempt<DialledSocket>> connect_to_master(Enrolling& self, std::size_t index) {
  Enrolling::Port& port = self.ports[index];
  const std::string target = with_port(self.meeting.host, self.meeting.ports[index]);
  auto addresses =
      co_await resolve(self.worker->loop(), target).timeout(self.time_left() + outcome_grace);
  if (!addresses) {
    port.failure = addresses.error();
    co_return std::optional<DialledSocket>();
  }
  const auto is_external = [](const SocketAddress& address) {
    return !address.is_local() && !is_wildcard_host(host_of(address));
  };
  self.dials_only_loopback = std::ranges::none_of(*addresses, is_external);
  if (!may_listen_beyond_loopback(self.settings()) && self.settings().worker_host.empty()) {
    const std::string first = host_of(addresses->front());
    std::erase_if(*addresses, is_external);
    if (addresses->empty()) {
      co_return make_error(Errc::unauthorized,
                           "{} {} is at {}, and listening beyond loopback would let anyone on the "
                           "network in: set secret or secret_file, or else allow_unauthenticated",
                           self.meeting.host_origin, in_quotes(self.meeting.host), first);
    }
  }
  DialPlan plan;
  plan.targets = in_dialling_order(*addresses);
  plan.limit = silent_address_limit;
  if (const auto last = std::ranges::find(plan.targets, port.misleading); last < plan.targets.end())
    std::ranges::rotate(plan.targets, last + 1);
  auto dialled = co_await connect_first(self.worker->loop(), plan);
  if (dialled) co_return std::optional(std::move(*dialled));
  port.failure = dialled.error();
  co_return std::optional<DialledSocket>();
}

/// Whether a failed handshake would fail in the same way at every later attempt.
bool is_final_failure(const Error& error, bool is_only_address) {
  const Errc code = error.code();
  if (code == enrolment_is_wrong || code == Errc::unsupported) return true;
  // Where there are several ports or addresses, some may belong to another job or program.
  if (!is_only_address) return false;
  // A hang-up or a listener at its limit is `refused` too.
  if (code == Errc::refused) return error.message().starts_with("it rejected the connection");
  return code == Errc::unauthorized || code == Errc::protocol_error;
}

/// A proxy may take the connection and stay silent, so this leaves time for further attempts.
Task<Result<Endpoint>> greet_master(Enrolling& self, DialledSocket& dialled,
                                    const Destination& destination) {
  const auto greet = [](const std::shared_ptr<WorkerState>& worker, DialledSocket socket,
                        Destination to) -> Task<Result<Endpoint>> {
    co_return co_await handshake_as_dialler(*worker, socket, to);
  };
  TaskSet<Endpoint> greeting(self.worker->loop());
  greeting.add(spawn(self.worker->loop(), greet, self.worker, std::move(dialled), destination));
  const Nanoseconds limit = std::min(self.settings().connect_timeout,
                                     std::max<Nanoseconds>(self.time_left() / 4, outcome_grace));
  auto ended = co_await greeting.next(limit);
  if (!ended) co_return Error(Errc::timed_out, "it took the connection, and did not answer");
  co_return std::move(ended->outcome);
}

Task<Attempt<Endpoint>> try_port(Enrolling& self, std::size_t index) {
  FERRY_CO_TRY(auto dialled, co_await connect_to_master(self, index));
  if (!dialled) co_return std::optional<Endpoint>();
  Result<std::string> hosts = self.hosts;
  if (self.hosts.empty()) hosts = host_towards(dialled->address);
  FERRY_CO_TRY(hosts);
  FERRY_CO_TRY(const WorkerAddress own, co_await AddressListeners::address_of(self.worker, *hosts));
  self.socket = fields_of(own).socket;

  const Meeting& meeting = self.meeting;
  const bool can_change_host = self.hosts.empty() && chooses_own_host(self.settings()) &&
                               may_listen_beyond_loopback(self.settings());
  const Enrolment enrolment{meeting.rank, meeting.size, self.timeout,    self.time_left(),
                            own.text(),   meeting.job,  can_change_host, meeting.run};
  const std::string address = dialled->address.to_string();
  const std::string host = host_of(dialled->address);
  const bool is_only_address = meeting.ports.size() == 1 && !dialled->has_others;
  Destination destination(address);
  destination.greeting = encode_enrolment(enrolment, meeting.is_spare(index));
  auto master = co_await greet_master(self, *dialled, destination);
  if (master) {
    self.master_host = host;
    co_return std::optional(std::move(*master));
  }

  const Error& error = master.error();
  if (is_final_failure(error, is_only_address)) {
    co_return Error(error.code() == enrolment_is_wrong ? Errc::refused : error.code(),
                    fmt::format("cannot connect to rank 0 at {}, from {} {}: {}", address,
                                meeting.host_origin, in_quotes(meeting.host), error.message()));
  }
  self.ports[index].misleading = address;
  self.ports[index].failure = error.within(address);
  co_return std::optional<Endpoint>();
}

Task<Result<std::optional<Endpoint>>> keep_trying_port(std::shared_ptr<Enrolling> self,
                                                       std::size_t index) {
  Nanoseconds pause = spare_port_delay * static_cast<int>(index);
  std::string logged;
  do {
    const TimePoint next = Clock::now() + std::min(pause, self->time_left());
    FERRY_CO_TRY(co_await sleep_until(self->worker->loop(), next));
    auto master = co_await try_port(*self, index);
    if (!master || *master) co_return std::move(master);
    const std::string& cause = self->ports[index].failure.message();
    if (std::exchange(logged, cause) != cause)
      self->worker->context().log().info("waiting for rank 0: {}", cause);
    pause = pause_before_retry(self->start, self->meeting.rank);
  } while (self->time_left() > Nanoseconds(0));
  co_return std::optional<Endpoint>();
}

Error master_never_came(const Enrolling& self) {
  const Meeting& meeting = self.meeting;
  // A wrong secret is the likeliest cause, on whichever port it was seen.
  const auto denied = std::ranges::find(self.ports, Errc::unauthorized,
                                        [](const auto& port) { return port.failure.code(); });
  const Error& cause = (denied != self.ports.end() ? *denied : self.ports.front()).failure;
  return make_error(
      denied != self.ports.end() ? Errc::unauthorized : Errc::timed_out,
      "{}: dialled {} {} on port{} {} ({}); {}; check that rank 0 runs, and that MASTER_ADDR and "
      "MASTER_PORT lead to it from this host, {}",
      never_arrived({0}, self.timeout).message(), meeting.host_origin, in_quotes(meeting.host),
      meeting.ports.size() == 1 ? "" : "s", fmt::join(meeting.ports, ", "), cause.message(),
      self.socket.empty() ? "this rank has bound nothing yet" : "this rank is at " + self.socket,
      self.dials_only_loopback ? "where that address is loopback" : "through any firewall");
}

Task<Result<Endpoint>> reach_master(const std::shared_ptr<Enrolling>& self) {
  Loop& loop = self->worker->loop();
  TaskSet<std::optional<Endpoint>> ports(loop);
  for (std::size_t index = 0; index < self->ports.size(); ++index)
    ports.add(spawn(loop, keep_trying_port, self, index));
  for (std::size_t count = 0; count < ports.size(); ++count) {
    auto ended = co_await ports.next(self->time_left() + outcome_grace);
    if (!ended) break;
    FERRY_CO_TRY(auto master, std::move(ended->outcome));
    if (master) co_return std::move(*master);
  }
  co_return master_never_came(*self);
}

/// Rank 0 names its own machine's hosts. This rank is on another if it came through a tunnel.
std::string own_hosts_among(const std::string& named) {
  std::vector<std::string> hosts = words(named);
  if (hosts.empty() || !is_own_host(hosts.front())) hosts = external_hosts();
  return hosts.empty() ? "127.0.0.1" : joined(hosts, " ");
}

std::optional<WorkerAddress> with_dialled_host(const WorkerAddress& master,
                                               const std::string& host) {
  AddressFields fields = fields_of(master);
  const auto bound = parse_numeric(fields.socket);
  if (!bound || bound->empty() || bound->front().is_local() || is_loopback_host(host) ||
      is_wildcard_host(host))
    return std::nullopt;
  const std::string socket = with_port(host, port_of(bound->front()));
  if (socket == fields.socket || std::ranges::count(fields.alternatives, socket) > 0)
    return std::nullopt;
  fields.alternatives.insert(fields.alternatives.begin(), socket);
  return encode(fields);
}

Task<Attempt<Roster>> await_roster(Enrolling& self, const Endpoint& master) {
  auto message =
      co_await master.recv(meeting_outcome_tag).timeout(self.time_left() + outcome_grace);
  if (message) {
    const Result<void> outcome = decode_outcome(message);
    if (!outcome && outcome.error().code() != enrol_again) co_return outcome.error();
    if (!outcome) {
      self.hosts = own_hosts_among(outcome.error().message());
      co_return std::optional<Roster>();
    }
    message = co_await master.recv(meeting_addresses_tag).timeout(self.settings().connect_timeout);
  }
  if (!message) {
    const Errc code = message.error().code();
    if (code != Errc::peer_lost && code != Errc::peer_closed)
      co_return message.error().within("rank 0 did not answer at " + master.peer_address());
    // Rank 0 may be restarted.
    self.ports.front().failure = message.error().within("rank 0 came and left");
    co_return std::optional<Roster>();
  }
  Roster roster;
  roster.rank = self.meeting.rank;
  for (const std::string& text : words(message->data.text())) {
    FERRY_CO_TRY(const WorkerAddress address, WorkerAddress::from_bytes(text));
    roster.addresses.push_back(address);
  }
  if (!roster.addresses.empty())
    roster.master_as_dialled = with_dialled_host(roster.addresses.front(), self.master_host);
  co_return std::optional(std::move(roster));
}

}  // namespace

Task<Result<Roster>> enrol_at_master(const Worker& worker, const Meeting& meeting,
                                     Nanoseconds timeout) {
  const auto self = std::make_shared<Enrolling>(Access::state(worker), meeting, timeout);
  do {
    FERRY_CO_TRY(const Endpoint master, co_await reach_master(self));
    FERRY_CO_TRY(auto roster, co_await await_roster(*self, master));
    if (roster) co_return std::move(*roster);
  } while (self->time_left() > Nanoseconds(0));
  co_return master_never_came(*self);
}

}  // namespace ferry::detail
