#include "services/remote/routing/locator.hpp"

#include "actors/worker/worker_address.hpp"
#include "core/os/hosts.hpp"
#include "services/remote/route/route.hpp"

namespace ferry::detail {
namespace {

constexpr std::uint64_t most_relays = 8;
constexpr int sweeps_for_an_answer = 20;

/// This machine's address on the network of `peer`. Empty for loopback.
std::string host_facing(const std::string& peer) {
  const auto parsed = parse_numeric(peer.substr(peer.rfind(' ') + 1));
  if (!parsed || parsed->empty() || parsed->front().is_local()) return {};
  const auto host = host_towards(parsed->front());
  return host ? *host : "";
}

bool is_loopback_of_another_host(const WorkerAddress& address) {
  const AddressFields fields = fields_of(address);
  return is_loopback(fields.socket) && fields.machine != own_host_name();
}

}  // namespace

const Settings& Locator::settings() const noexcept { return route_.worker().context().settings(); }

void Locator::seek_direct_route(const caf::node_id& node) {
  Node& own = *route_.node;
  if (!route_.is_open() || !own.routes.is_time_to_seek(node, Clock::now())) return;
  if (own.routes.address_of(node)) return own.dial(node);
  if (!route_.has_lanes() || !settings().dial_nodes) return;
  Question& question = questions_[node];
  question.is_own = true;
  question.sweeps = 0;
  route_.tell({PacketKind::locate, {node_actor_id, node}, {}, most_relays});
}

void Locator::on_locate(const Packet& packet) {
  const caf::node_id& node = packet.target.node;
  if (!settings().dial_nodes) return;
  if (node == route_.node->id) return answer_for_this_node();
  const auto onward = packet.word > 0 ? route_.node->routes.find(node).route : nullptr;
  if (!onward || onward.get() == &route_ || !onward->has_lanes()) return;
  onward->post([&onward = *onward, node, asker = route_.weak_from_this(),
                left = std::min(packet.word, most_relays) - 1] {
    Question& question = onward.locator.questions_[node];
    question.askers.insert(asker);
    question.sweeps = 0;
    onward.tell({PacketKind::locate, {node_actor_id, node}, {}, left});
    onward.keep_open();
  });
}

void Locator::answer_for_this_node() {
  WorkerState& worker = route_.worker();
  const Encrypts encrypts = settings().encrypt ? Encrypts::the_node : Encrypts::nobody;
  spawn(worker.loop(), AddressListeners::address_of, worker.shared_from_this(),
        host_facing(route_.peer_name))
      .then([route = route_.shared_from_this(), encrypts](const Result<WorkerAddress>& address) {
        if (address) return route->locator.tell_address(route->node->id, address->text(), encrypts);
        route->loop->log().info("this node's actors stay relayed: {}", address.error().message());
      })
      .detach();
}

void Locator::tell_address(const caf::node_id& node, const std::string& address,
                           Encrypts encrypts) {
  route_.tell({PacketKind::located,
               {},
               {node_actor_id, node},
               static_cast<std::uint64_t>(encrypts),
               {},
               caf::make_message(address)});
}

void Locator::on_located(const Packet& packet) {
  const caf::node_id& node = packet.sender.node;
  const auto question = questions_.extract(node);
  if (!question || !packet.message.match_elements<std::string>()) return;
  const auto address = WorkerAddress::from_bytes(packet.message.get_as<std::string>(0));
  if (!address || packet.word > static_cast<std::uint64_t>(Encrypts::the_node)) return;
  const auto heard = static_cast<Encrypts>(packet.word);
  const Encrypts encrypts = settings().encrypt ? std::max(heard, Encrypts::a_relay) : heard;
  for (const auto& each : question.mapped().askers) {
    if (const auto asker = each.lock())
      asker->post([&locator = asker->locator, node, text = address->text(), encrypts] {
        locator.tell_address(node, text, encrypts);
      });
  }
  if (!question.mapped().is_own || is_loopback_of_another_host(*address)) return;
  if (heard == Encrypts::a_relay && !settings().encrypt) return;
  route_.node->routes.set_address(node, {*address, route_.worker().weak_from_this()});
  route_.node->dial(node);
}

void Locator::sweep() {
  for (auto next = questions_.begin(); next != questions_.end();)
    next = ++next->second.sweeps > sweeps_for_an_answer ? questions_.erase(next) : std::next(next);
}

}  // namespace ferry::detail
