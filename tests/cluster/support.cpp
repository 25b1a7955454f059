#include "tests/cluster/support.hpp"

namespace ferry::testing {

caf::behavior keeper(caf::event_based_actor* /*self*/, std::int32_t number) {
  return {[number](caf::get_atom) { return number; }, [](std::int32_t echo) { return echo; }};
}

Doubler::behavior_type doubler(std::int32_t /*unused*/) {
  return {[](std::int32_t number) { return 2 * number; }};
}

Result<Context> make_member_context(const Config& config) {
  const auto add_actors = [](caf::actor_system_config& system) {
    add_types<caf::id_block::cluster_tests>(system);
    system.add_actor_type("keeper", keeper);
    system.add_actor_type("doubler", doubler);
  };
  return create_context(add_actors, config);
}

// The heartbeats never lose a node, so only the cluster can.
Nodes::Nodes(std::size_t members)
    : kit(ok(Cluster::create(members + 1, Config().set("heartbeat_timeout", "600s"),
                             make_member_context))) {
  start_directory();
}

ClusterOptions Nodes::options(std::size_t node, Duration lease) const {
  return {.directory = address, .name = std::to_string(node), .lease = lease};
}

Member Nodes::join(std::size_t node, Duration lease, Labels labels) const {
  ClusterOptions its_options = options(node, lease);
  its_options.labels = std::move(labels);
  return ok(Member::join(kit.worker(node), its_options));
}

caf::actor Nodes::spawn_keeper(std::size_t node, std::int32_t number) const {
  return ok(spawn(kit.worker(node), keeper, number));
}

std::int32_t Nodes::ask(std::size_t node, const caf::actor& actor) const {
  return ok(request<std::int32_t>(kit.worker(node), actor, caf::get_atom_v));
}

void Nodes::stop_directory() {
  if (auto listener = std::exchange(directory, std::nullopt)) ok(std::move(*listener).close());
}

void Nodes::start_directory() {
  address = directory.emplace(ok(host_directory(kit.worker(0), address))).address();
}

std::string next_event(const MemberEvents& events) {
  const MemberEvent event = ok(events.next());
  return std::string(to_string(event.kind)) + " " + event.member.name;
}

void await_event(const MemberEvents& events, const std::string& wanted) {
  while (next_event(events) != wanted) {
  }
}

std::string names_of(const std::vector<MemberInfo>& members) {
  std::string names;
  for (const MemberInfo& member : members) names += (names.empty() ? "" : " ") + member.name;
  return names;
}

Future<void> end_of(const Worker& worker, const caf::actor& watched) {
  const auto monitor = [](caf::event_based_actor* self, const caf::actor& actor) -> caf::behavior {
    return {[self, actor](caf::get_atom) {
      auto promise = self->make_response_promise();
      self->set_down_handler([self, promise](caf::scheduled_actor*, caf::down_msg&) mutable {
        promise.deliver(true);
        self->quit();
      });
      self->monitor(actor);
      return promise;
    }};
  };
  return request(worker, ok(spawn(worker, monitor, watched)), caf::get_atom_v);
}

void stop(const caf::actor& actor) { caf::anon_send_exit(actor, caf::exit_reason::user_shutdown); }

}  // namespace ferry::testing
