#include "actors/endpoint/connecting/tcp_rails.hpp"

#include "actors/endpoint/connecting/greetings.hpp"
#include "actors/listener/ports.hpp"
#include "core/diagnostics/text.hpp"
#include "core/os/interfaces.hpp"
#include "core/runtime/waits.hpp"

// For each rail the acceptor listens on a port of its own, until the dialler has come and shown the
// token that was sent with the port. So rails outlive the listener, and leave no port open.

namespace ferry::detail {
namespace {

using rails::NewRail;

/// A side's end of a path between the two.
struct PathEnd {
  std::string host;
  std::string interface;  ///< Empty to leave that to the routes.
};

/// How many leading characters two addresses share. Those of one subnet share the most.
std::ptrdiff_t likeness(const PathEnd& first, const PathEnd& second) {
  return std::ranges::mismatch(first.host, second.host).in1 - first.host.begin();
}

class TcpRailConnector final : public rails::Connector {
 public:
  TcpRailConnector(WorkerState& worker, const SocketAddress& own, const SocketAddress& peer)
      : Connector({"tcp", TargetDescriptor::smallest_spread}),
        worker_(worker),
        settings_(worker.context().settings()),
        paths_{{{host_of(own), {}}, host_of(peer)}} {
    for (const std::string& typed : settings_.rails) {
      const std::string name = host_of_interface(typed) ? typed : normalized(typed);
      const auto address = numeric_host(name);
      const auto host = address ? std::optional(host_of(*address)) : host_of_interface(name);
      if (!host || !is_own_host(*host)) {
        missing_.push_back(in_quotes(typed));
      } else if (*host != paths_.front().own.host && others_.size() + 1 < rails::most_rails) {
        others_.push_back({*host, address ? "" : name});
      }
    }
  }

  [[nodiscard]] std::string offer() const override {
    std::string body = pack(static_cast<std::uint8_t>(settings_.tcp_flows));
    for (const PathEnd& each : others_) body += pack(each.host);
    return body;
  }

  Result<std::size_t> agree(std::string_view offer, bool is_dialler) override {
    std::uint8_t flows = 1;
    take_field(offer, flows);
    std::vector<PathEnd> peers;
    for (std::string host; peers.size() < rails::most_rails && take_field(offer, host);)
      peers.push_back({host, {}});
    // Each of the dialler's ends takes the most alike of the acceptor's that is left.
    std::vector<PathEnd> left = is_dialler ? peers : others_;
    for (const PathEnd& dialler : is_dialler ? others_ : peers) {
      if (left.empty()) break;
      const auto best = std::ranges::max_element(
          left, {}, [&dialler](const PathEnd& each) { return likeness(dialler, each); });
      paths_.push_back(is_dialler ? Path{dialler, best->host} : Path{*best, dialler.host});
      left.erase(best);
    }
    const std::size_t count = std::min(
        paths_.size() * std::min<std::size_t>(flows, settings_.tcp_flows), rails::most_rails);
    if (count > 1) return count;
    return make_error(
        Errc::unsupported, "the two sides have no second path or flow in common{}",
        missing_.empty() ? "" : ", and no interface here is " + joined(missing_, " or "));
  }

  [[nodiscard]] std::string path(std::size_t rail) const override {
    return fmt::format("{} to {}", path_of(rail).own.host, path_of(rail).peer_host);
  }

  Task<Result<NewRail>> connect(std::size_t rail, bool is_dialler,
                                rails::SetupMessages& peer) override {
    return is_dialler ? dial(path_of(rail), peer) : accept(path_of(rail), peer);
  }

 private:
  struct Path {
    PathEnd own;
    std::string peer_host;
  };

  [[nodiscard]] const Path& path_of(std::size_t rail) const { return paths_[rail % paths_.size()]; }

  [[nodiscard]] Hello hello() const {
    Hello own;
    own.purpose = Hello::Purpose::rail;
    own.context = worker_.context().id();
    own.heartbeat_timeout = settings_.heartbeat_timeout;
    own.encrypt = settings_.encrypt;
    return own;
  }

  Task<Result<NewRail>> make_rail(SetupChannel& channel, TransportState::Role role) {
    auto setup = worker_.find_link_transport("tcp")->make_link(channel, role);
    FERRY_CO_TRY(auto link, co_await std::move(setup));
    NewRail made{std::move(link), channel.take_socket()};
    co_return std::move(made);
  }

  Task<Result<NewRail>> dial(const Path& path, rails::SetupMessages& peer) {
    peer.send({});
    FERRY_CO_TRY(const std::string answer, co_await peer.receive());
    Hello own = hello();
    std::uint16_t port = 0;
    const auto source = numeric_host(path.own.host);
    const auto target = numeric_host(path.peer_host);
    if (!unpack(answer, port, own.address_secret) || !source || !target)
      co_return malformed_setup_message();
    const SocketAddress address = at_port(*target, port);
    const LocalEnd from{*source, path.own.interface};
    auto socket = co_await connect_socket(worker_.loop(), address, &from);
    if (!socket) co_return socket.error().within("cannot connect to " + address.to_string());
    SetupChannel channel(worker_.loop(), std::move(*socket), &worker_.key_exchanges());
    FERRY_CO_TRY(co_await greet_acceptor(channel, worker_.context().credentials(), own));
    co_return co_await make_rail(channel, TransportState::Role::dialler);
  }

  Task<Result<NewRail>> accept(const Path& path, rails::SetupMessages& peer) {
    FERRY_CO_TRY(co_await peer.receive());
    FERRY_CO_TRY(const Nonce token, make_nonce());
    const auto address = numeric_host(path.own.host);
    if (!address) co_return malformed_setup_message();
    FERRY_CO_TRY(check_is_safe_to_listen(settings_, *address));
    Fd socket;
    {
      FERRY_CO_TRY(const ServerSocket server, open_within_ports(settings_, *address));
      bind_to_interface(server.fd(), path.own.interface);
      peer.send(pack(port_of(server.address()), token));
      for (SocketAddress ignored; !socket;) {
        FERRY_CO_TRY(co_await descriptor_ready(worker_.loop(), server.fd(), EPOLLIN));
        FERRY_CO_TRY(socket, server.accept(ignored));
      }
    }
    SetupChannel channel(worker_.loop(), std::move(socket), &worker_.key_exchanges());
    Hello own = hello();
    const std::string nothing_yet;
    FERRY_CO_TRY(
        const Hello dialler,
        co_await greet_dialler(channel, worker_.context().credentials(), own, nothing_yet));
    if (dialler.purpose != Hello::Purpose::rail || dialler.address_secret != token)
      co_return Error(Errc::unauthorized, "a stranger connected to the rail's port");
    co_return co_await make_rail(channel, TransportState::Role::acceptor);
  }

  WorkerState& worker_;
  const Settings& settings_;
  std::vector<PathEnd> others_;
  std::vector<std::string> missing_;  ///< Names in `rails` that are no interface or address here.
  std::vector<Path> paths_;           ///< The connection's own is first.
};

}  // namespace

std::shared_ptr<rails::Connector> make_tcp_rail_connector(WorkerState& worker, int socket) {
  const Settings& settings = worker.context().settings();
  SocketAddress own;
  SocketAddress peer;
  if (!settings.uses_rails || (settings.rails.empty() && settings.tcp_flows == 1) ||
      ::getsockname(socket, own.get(), &own.length) != 0 || own.family() == AF_UNIX ||
      ::getpeername(socket, peer.get(), &peer.length) != 0)
    return nullptr;
  return std::make_shared<TcpRailConnector>(worker, own, peer);
}

}  // namespace ferry::detail
