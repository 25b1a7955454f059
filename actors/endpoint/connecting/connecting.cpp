#include "actors/endpoint/connecting/connecting.hpp"

#include "actors/endpoint/connecting/greetings.hpp"
#include "actors/endpoint/connecting/tcp_rails.hpp"
#include "actors/endpoint/state.hpp"
#include "core/config/units.hpp"
#include "core/diagnostics/text.hpp"
#include "core/memory/fields.hpp"
#include "core/os/socket.hpp"
#include "ferry/try.hpp"
#include "protocol/failure.hpp"
#include "transports/rails/mover.hpp"

namespace ferry::detail {
namespace {

using Role = TransportState::Role;

constexpr const char* worker_has_gone = "the worker of that address has gone";

/// Once the main address has said that the destination is not there, a silent one must not hide
/// that for long. This leaves time for one lost SYN.
constexpr std::chrono::seconds wait_for_other_addresses{2};

Hello own_hello(WorkerState& worker, Hello::Purpose purpose) {
  Hello hello;
  hello.purpose = purpose;
  hello.context = worker.context().id();
  hello.heartbeat_timeout = worker.context().settings().heartbeat_timeout;
  for (const TransportState& transport : worker.transports()) {
    if (transport.makes_links() && transport.is_running())
      hello.transports.emplace_back(transport.name());
  }
  hello.encrypt = worker.context().settings().encrypt;
  hello.grants_share = worker.budgets().grants_shares();
  return hello;
}

/// Why a transport that this side could use was not tried.
std::string reason_not_tried(const TransportState& transport, const Hello& own, const Hello& peer,
                             const std::string& chosen) {
  if (std::ranges::count(own.transports, transport.name()) == 0) return transport.why_down();
  if (std::ranges::count(peer.transports, transport.name()) == 0)
    return "the peer does not offer it";
  return chosen + " is preferred";
}

/// Adds to `connection.passed_over` a reason for each transport that was not tried.
void explain_others(WorkerState& worker, const Hello& own, const Hello& peer,
                    Connection& connection) {
  for (const TransportInfo& other : worker.context().transports()) {
    if (other.name == connection.transport ||
        std::ranges::count(connection.passed_over, other.name, &PassedOver::name) > 0)
      continue;
    connection.passed_over.push_back(
        {other.name, other.unusable ? *other.unusable
                                    : reason_not_tried(*worker.find_link_transport(other.name), own,
                                                       peer, connection.transport)});
  }
}

/// Appends to `error` why each transport that is down was not offered to the peer.
Error with_transports_down(const Error& error, const WorkerState& worker) {
  std::string text = error.message();
  for (const TransportState& transport : worker.transports()) {
    if (transport.makes_links() && !transport.is_running())
      text += fmt::format("; {}: {}", transport.name(), transport.why_down());
  }
  return {error.code(), text};
}

MoverList movers_for(WorkerState& worker, Connection& connection, Role role) {
  MoverList movers = connection.link->movers();
  if (connection.wire_version == 1) return movers;
  // A TCP rail has a handshake of its own, which is beyond its transport.
  auto connector =
      connection.transport == "tcp"
          ? make_tcp_rail_connector(worker, connection.socket.get())
          : worker.find_link_transport(connection.transport)->rail_connector(*connection.link);
  if (!connector) return movers;
  movers.push_back(rails::make_mover(*connection.link,
                                     {worker.loop(), std::move(connector), role == Role::dialler,
                                      worker.context().settings().connect_timeout}));
  return movers;
}

/// Tries each transport that both sides have, until one gives a link.
Task<Result<Endpoint>> establish(WorkerState& worker, SetupChannel& channel, Role role,
                                 const Hello& own, const Hello& peer, Connection& connection) {
  FERRY_CO_TRY(const auto names,
               role == Role::dialler ? common_transports(own, peer) : common_transports(peer, own));
  connection.peer_context = peer.context;
  connection.wire_version = agreed_version(own, peer);
  // A share is the credit that a peer starts with. Wire version 1 has no way to say that it is
  // withheld, so such a peer always has it.
  connection.own_share = own.grants_share || connection.wire_version == 1;
  connection.peer_share = peer.grants_share;
  std::vector<std::string> reasons;
  for (const std::string& name : names) {
    auto setup = worker.find_link_transport(name)->make_link(channel, role);
    auto link = co_await std::move(setup);
    if (link) {
      connection.transport = name;
      explain_others(worker, own, peer, connection);
      connection.link = std::move(*link);
      connection.socket = channel.take_socket();
      connection.movers = movers_for(worker, connection, role);
      co_return EndpointState::open_on(worker, std::move(connection));
    }
    if (link.error().code() != Errc::unsupported) co_return link.error();
    connection.passed_over.push_back({name, link.error().message()});
    reasons.push_back(fmt::format("{}: {}", name, link.error().message()));
    worker.context().log().info("{} cannot use {}", connection.peer_address, reasons.back());
  }
  co_return make_error(Errc::unsupported, "no transport works ({})", joined(reasons, "; "));
}

/// Waits while `testing::Cluster` cuts or delays what goes to the peer.
Task<Result<void>> wait_out_faults(WorkerState& worker, const Hello& peer) {
  for (const TimePoint start = Clock::now();;) {
    const auto path = worker.context().heartbeats().faults().path_to(peer.context);
    if (path.sends && Clock::now() - start >= path.delay) co_return {};
    FERRY_CO_TRY(co_await sleep_until(worker.loop(), Clock::now() + std::chrono::milliseconds(10)));
  }
}

/// Whether the handshake failed because the address leads to something else than the destination,
/// or to a proxy with nothing behind it.
bool reached_wrong_peer(const Error& error, const Destination& destination) {
  if (error.code() == Errc::protocol_error) return true;
  const bool hung_up = error.code() == Errc::refused && error.error_code() != Errc::refused;
  if (hung_up || destination.address_secret == Nonce{}) return hung_up;
  return error.code() == Errc::unauthorized || error.message().ends_with(worker_has_gone);
}

}  // namespace

Task<Result<Endpoint>> handshake_as_dialler(WorkerState& worker, DialledSocket& dialled,
                                            const Destination& destination) {
  const SocketAddress& address = dialled.address;
  SetupChannel channel(worker.loop(), std::move(dialled.socket), &worker.key_exchanges());
  Hello own = own_hello(worker, Hello::Purpose::messages);
  own.address_secret = destination.address_secret;
  own.greeting = destination.greeting;
  FERRY_CO_TRY(const Hello peer,
               co_await greet_acceptor(channel, worker.context().credentials(), own));
  if (const auto common = common_transports(own, peer); !common)
    co_return with_transports_down(common.error(), worker);
  Connection connection;
  connection.peer_address = destination.name + address.to_string();
  connection.on_opening = destination.on_opening;
  connection.heartbeat = std::make_unique<Heartbeats::Subscription>(
      worker.context().heartbeats().shared_from_this(), peer, true);
  FERRY_CO_TRY(co_await wait_out_faults(worker, peer));
  // Dial the line now, before the acceptor decides, because its listener may close after that.
  if (connection.heartbeat->needs_line()) {
    auto line = connection.heartbeat->dial_line({address, worker.context().credentials(),
                                                 own_hello(worker, Hello::Purpose::heartbeats),
                                                 worker.context().settings().connect_timeout});
    FERRY_CO_TRY(co_await std::move(line));
  }
  if (agreed_version(own, peer) == 1) {
    const std::string ready;
    FERRY_CO_TRY(co_await channel.send(ready));
  }
  FERRY_CO_TRY(const std::string rejection, co_await channel.receive());
  if (!rejection.empty())
    co_return decode_failure(ByteSpan(rejection).get()).within("it rejected the connection");
  co_return co_await establish(worker, channel, Role::dialler, own, peer, connection);
}

Task<Result<Endpoint>> dial(std::shared_ptr<WorkerState> worker, Destination destination) {
  DialPlan plan;
  plan.targets = destination.alternatives;
  plan.targets.insert(plan.targets.begin(), destination.address);
  plan.limit_after_refusal = wait_for_other_addresses;
  // The main address's failure is the one to report, because an alternative may never have led to
  // the destination.
  std::optional<Error> main_failure;
  for (;;) {
    auto dialled = co_await connect_first(worker->loop(), plan);
    if (!dialled) co_return main_failure.value_or(dialled.error());
    auto endpoint = co_await handshake_as_dialler(*worker, *dialled, destination);
    if (endpoint || !dialled->has_others || !reached_wrong_peer(endpoint.error(), destination))
      co_return std::move(endpoint);
    plan.excluded.push_back(dialled->address.to_string());
    if (dialled->target != 0 || main_failure) continue;
    main_failure = endpoint.error();
    plan.limit = wait_for_other_addresses;
  }
}

Future<Endpoint> connect(WorkerState& worker, Destination destination, const std::string& target) {
  const Nanoseconds limit = worker.context().settings().connect_timeout;
  auto explain = [target, limit,
                  start = Clock::now()](Result<Endpoint> outcome) -> Result<Endpoint> {
    if (outcome || outcome.error().code() == Errc::invalid_argument) return outcome;
    const Errc code = outcome.error().code();
    if (code == Errc::cancelled) return make_error(code, "connecting to {} was cancelled", target);
    if (code != Errc::timed_out) return outcome.error().within("cannot connect to " + target);
    if (Clock::now() - start < limit) return make_error(code, "connecting to {} timed out", target);
    return make_error(code, "cannot connect to {}: no answer within the connect_timeout of {}",
                      target, format_duration(limit));
  };
  return spawn(worker.loop(), dial, worker.shared_from_this(), std::move(destination))
      .named("a connection to " + target)
      .timeout(limit)
      .then(std::move(explain));
}

Task<Result<std::shared_ptr<IncomingConnection>>> greet_incoming(
    std::shared_ptr<WorkerState> worker, Fd socket, std::string peer_address,
    Nonce address_secret) {
  SetupChannel channel(worker->loop(), std::move(socket), &worker->key_exchanges());
  const auto first_bytes = co_await channel.read_some(preamble_size + 1);
  if (!first_bytes) co_return nullptr;
  Hello own = own_hello(*worker, Hello::Purpose::messages);
  const auto peer =
      co_await greet_dialler(channel, worker->context().credentials(), own, *first_bytes);
  if (!peer) co_return peer.error();
  if (peer->purpose == Hello::Purpose::heartbeats) {
    worker->context().heartbeats().accept_line(*peer, channel.take_socket());
    co_return nullptr;
  }
  if (peer->purpose == Hello::Purpose::rail)
    co_return Error(Errc::protocol_error, "it is a rail, and this port is a listener's");
  FERRY_CO_TRY(common_transports(*peer, own));
  if (agreed_version(own, *peer) == 1) {
    // The dialler sends this "ready" message after connecting its heartbeat line, so from here on
    // the application may safely close the listener.
    FERRY_CO_TRY(co_await channel.receive());
  } else {
    FERRY_CO_TRY(co_await wait_out_faults(*worker, *peer));
    // The dialler may have given up while its connection waited in the listener's backlog.
    if (channel.peer_has_hung_up()) co_return nullptr;
  }
  auto incoming = std::make_shared<IncomingConnection>(
      IncomingConnection{worker, std::move(channel), peer_address, own, *peer, {}});
  if (!own.grants_share && agreed_version(own, *peer) == 1) {
    reject_incoming(*incoming, {Errc::refused,
                                "messages of peers that have left fill its worker_receive_budget"});
    co_return nullptr;
  }
  if (peer->address_secret == address_secret) co_return std::move(incoming);
  reject_incoming(*incoming,
                  {Errc::refused, peer->address_secret == Nonce{}
                                      ? "that port belongs to a worker address, not to a listener"
                                      : worker_has_gone});
  co_return nullptr;
}

Task<Result<Endpoint>> accept_incoming(std::shared_ptr<IncomingConnection> incoming) {
  const std::string welcome;
  FERRY_CO_TRY(incoming->channel.write_later(SetupChannel::framed(welcome)));
  Connection connection;
  connection.peer_address = incoming->peer_address;
  connection.on_opening = incoming->on_opening;
  connection.heartbeat = std::make_unique<Heartbeats::Subscription>(
      incoming->worker->context().heartbeats().shared_from_this(), incoming->peer, false);
  co_return co_await establish(*incoming->worker, incoming->channel, Role::acceptor, incoming->own,
                               incoming->peer, connection);
}

// This is best effort: if the reason cannot be sent, the dialler just sees the connection close.
void reject_incoming(IncomingConnection& incoming, const Error& reason) {
  incoming.channel.send_last(encode_failure(reason));
}

}  // namespace ferry::detail
