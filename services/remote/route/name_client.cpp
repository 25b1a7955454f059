#include "services/remote/route/name_client.hpp"

#include "actors/caf/actor_names.hpp"
#include "actors/caf/actor_types.hpp"
#include "protocol/failure.hpp"
#include "services/remote/route/route.hpp"

namespace ferry::detail {
namespace {

constexpr std::size_t most_watches = 4096;

PacketKind kind_of(const ActorQuery& query) noexcept {
  if (query.kind == ActorQuery::Kind::spawn) return PacketKind::spawn;
  return query.kind == ActorQuery::Kind::watch ? PacketKind::watch_name : PacketKind::lookup;
}

std::string describe(const std::set<std::string>& interface) {
  return interface.empty() ? "untyped"
                           : printable(joined({interface.begin(), interface.end()}, "; "));
}

}  // namespace

/// A query that waits for its answer. It starts from the ready queue, because serializing its
/// arguments runs the application's code.
class NameClient::PendingQuery final : public Operation<caf::strong_actor_ptr>, public Job {
 public:
  PendingQuery(Executor& executor, Endpoint peer, ActorQuery its_query)
      : Operation(executor), query(std::move(its_query)), peer_(std::move(peer)) {}

  void begin() {
    const char* who = query.kind == ActorQuery::Kind::spawn   ? "remote spawn"
                      : query.kind == ActorQuery::Kind::watch ? "watch"
                                                              : "lookup";
    ListedWait::add(Access::state(peer_)->worker().listed_waits(), *this, who, query.line);
    executor().schedule(*this);
  }

  void end(Result<caf::strong_actor_ptr> outcome) {
    if (route_) route_->name_client.pending_.erase(serial_);
    Job::unlink();
    // Drop these from the ready queue, because `peer_` may be the endpoint's last handle.
    executor().defer([peer = std::move(peer_), route = std::move(route_),
                      arguments = std::move(query.arguments)] {});
    complete(std::move(outcome));
  }

  ActorQuery query;

 private:
  void run() noexcept override {
    auto route = Route::of(*Access::state(peer_));
    if (!route) return end(route.error());
    route_ = std::move(*route);
    NameClient& name_client = route_->name_client;
    serial_ = ++name_client.last_serial_;
    name_client.pending_.emplace(serial_, this);
    if (route_->peer_node) name_client.send(serial_, *this);
  }

  [[nodiscard]] std::string waits_for() const override {
    const std::string name = in_quotes(query.name);
    const std::string peer = Access::state(peer_)->peer_text();
    if (query.kind == ActorQuery::Kind::spawn) return fmt::format("{} to spawn {}", peer, name);
    if (query.kind == ActorQuery::Kind::lookup) return fmt::format("{} to look up {}", peer, name);
    const bool knows_one = query.arguments.get_as<caf::actor_id>(0) != 0;
    return fmt::format("{} actor to be published as {} at {}", knows_one ? "another" : "an", name,
                       peer);
  }

  void on_cancel() noexcept override {
    if (route_ && route_->peer_node) route_->name_client.send_cancel(serial_, query);
    end(cancel_error(
        fmt::format("the wait for {} at {}", in_quotes(query.name), peer_.peer_address())));
  }
  void on_abandon() noexcept override { on_cancel(); }

  Endpoint peer_;
  std::shared_ptr<Route> route_;
  std::uint64_t serial_ = 0;
};

Future<caf::strong_actor_ptr> NameClient::ask(const Endpoint& peer, ActorQuery query) {
  Loop& loop = live(Access::state(peer), "Endpoint").loop();
  if (const auto valid = check_name(query.name); !valid)
    return ready_future<caf::strong_actor_ptr>(loop, valid.error());
  return launch<PendingQuery>(
      loop, [](PendingQuery& pending) { pending.begin(); }, peer.clone(), std::move(query));
}

void NameClient::send(std::uint64_t serial, PendingQuery& pending) {
  const ActorQuery& query = pending.query;
  if (query.linked && !route_.has_lanes()) {
    return pending.end(make_error(Errc::unsupported,
                                  "{} speaks wire version 1, and cannot link an actor to this node",
                                  route_.peer_name));
  }
  const Packet packet{kind_of(query), {query.linked ? 1U : 0U}, {}, serial,
                      query.name,     query.arguments};
  const auto told = route_.try_tell(packet, [&] { return lane_for(query); });
  if (!told) pending.end(told.error());
}

// A spawn's arguments can be large. It has a lane of its own, because in the control lane it would
// hold up every actor.
LaneKey NameClient::lane_for(const ActorQuery& query) {
  return query.kind == ActorQuery::Kind::spawn ? route_.outgoing_lanes.for_message({}, {}, false)
                                               : control_lane;
}

// The cancel of a spawn must arrive after the spawn, and before the `watch` that this side sends if
// the answer comes. Those two are in different lanes, so the cancel is sent in both.
void NameClient::send_cancel(std::uint64_t serial, const ActorQuery& query) {
  if (!route_.is_open()) return;
  const Packet cancel{PacketKind::cancel, {}, {}, serial};
  route_.tell(cancel);
  if (const LaneKey lane = lane_for(query); lane != control_lane) route_.tell(cancel, lane);
}

void NameClient::on_hello() {
  for (const auto& [serial, pending] : std::map(pending_)) {
    if (pending_.contains(serial)) send(serial, *pending);
  }
}

void NameClient::on_answer(const Packet& packet, const Result<void>& read) {
  const caf::message& message = packet.message;
  const bool gives_actor = message.match_elements<caf::strong_actor_ptr, std::set<std::string>>();
  const caf::strong_actor_ptr actor =
      gives_actor ? message.get_as<caf::strong_actor_ptr>(0) : nullptr;
  const auto found = pending_.find(packet.word);
  if (found == pending_.end()) return;
  PendingQuery& pending = *found->second;
  if (!actor) {
    const Error failure = message.match_elements<std::string>()
                              ? decode_failure(ByteSpan(message.get_as<std::string>(0)).get())
                          : read ? Error(Errc::not_found, "the actor has exited")
                                 : read.error();
    return pending.end(failure.within(route_.peer_name));
  }
  set_default_name(actor, pending.query.name);
  const auto& offered = message.get_as<std::set<std::string>>(1);
  const auto wanted = pending.query.interface(route_.node->system);
  if (wanted.empty() ? offered.empty() : std::ranges::includes(offered, wanted))
    return pending.end(actor);
  if (pending.query.kind == ActorQuery::Kind::spawn)
    caf::anon_send_exit(caf::actor_cast<caf::actor>(actor), caf::exit_reason::kill);
  pending.end(make_error(Errc::wrong_type, "{} at {} is {}, and the handle asked for is {}",
                         in_quotes(pending.query.name), route_.peer_name, describe(offered),
                         describe(wanted)));
}

void NameClient::on_query(Packet& packet, const Result<void>& read) {
  if (!read) return answer(packet.word, read.error());
  if (packet.kind == PacketKind::spawn) return answer(packet.word, spawn(packet));
  if (packet.kind == PacketKind::lookup) {
    if (auto binding = route_.node->names.find(packet.name))
      return answer(packet.word, std::move(*binding));
    return answer(packet.word, make_error(Errc::not_found, "no actor is published as {}",
                                          in_quotes(packet.name)));
  }
  if (watches_.size() == most_watches ||
      !packet.message.match_elements<caf::actor_id, caf::node_id>()) {
    return answer(
        packet.word,
        make_error(Errc::refused, "a connection can watch {} names at a time", most_watches));
  }
  watches_.emplace(packet.word, Watched{packet.name,
                                        {packet.message.get_as<caf::actor_id>(0),
                                         packet.message.get_as<caf::node_id>(1)}});
  route_.keep_open();
  answer_watches();
}

void NameClient::on_cancel(std::uint64_t serial) {
  watches_.erase(serial);
  if (const auto entry = unclaimed_.extract(serial))
    caf::anon_send_exit(entry.mapped(), caf::exit_reason::kill);
}

void NameClient::on_claimed(const ActorKey& key) {
  std::erase_if(unclaimed_,
                [&key](const auto& entry) { return ActorKey{entry.second.id()} == key; });
}

void NameClient::answer_watches() {
  if (watches_.empty()) return;
  // Subscribe before looking, so that no name can be published unnoticed in between.
  route_.node->names.subscribe(this, [route = route_.shared_from_this()] {
    route->post([&route = *route] { route.name_client.answer_watches(); });
  });
  std::erase_if(watches_, [this](const auto& entry) {
    auto binding = route_.node->names.find(entry.second.name);
    if (!binding || entry.second.known == ActorKey{binding->actor->id(), binding->actor->node()})
      return false;
    answer(entry.first, std::move(*binding));
    return true;
  });
}

Result<Names::Binding> NameClient::spawn(Packet& packet) {
  return guarded("spawning an actor", [&]() -> Result<Names::Binding> {
    FERRY_TRY(const auto actor,
              spawn_by_type(route_.node->system, packet.name, std::move(packet.message)));
    if (route_.peer_node != route_.node->id) {
      unclaimed_.emplace(packet.word, caf::actor_cast<caf::actor>(actor));
      if (packet.target.id == 1)
        linkable(route_.imports.resolve({node_actor_id})).link_to(actor->address());
    }
    return Names::Binding{actor, actor->get()->message_types()};
  });
}

void NameClient::answer(std::uint64_t serial, const Result<Names::Binding>& outcome) {
  if (outcome) route_.exports.introduce(outcome->actor);
  route_.tell({PacketKind::answer,
               {},
               {},
               serial,
               {},
               outcome ? caf::make_message(outcome->actor, outcome->interface)
                       : caf::make_message(encode_failure(outcome.error()))});
}

void NameClient::end(const Error& ending) {
  route_.node->names.unsubscribe(this);
  watches_.clear();
  while (!unclaimed_.empty()) on_cancel(unclaimed_.begin()->first);
  while (!pending_.empty()) pending_.begin()->second->end(ending);
}

}  // namespace ferry::detail
