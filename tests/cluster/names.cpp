#include "tests/cluster/support.hpp"

namespace ferry::testing {
namespace {

TEST_CASE("a dump shows the waits for cluster names, and none of the member's own tasks") {
  const Nodes nodes(2);
  const Member first = nodes.join(1);
  const Member second = nodes.join(2);
  const Worker& worker = nodes.kit.worker(2);
  CHECK(ok(worker.describe()).waits.empty());
  const auto watching = second.watch("misspelt");
  const std::string line = "names.cpp:" + std::to_string(__LINE__ - 1);
  auto asking = second.follow<Doubler>("doubler").typed_request(21);
  const std::vector<WaitInfo> waits = ok(worker.describe()).waits;
  REQUIRE(waits.size() == 2);
  CHECK(waits[0].what == "an actor to be published as \"misspelt\" in the cluster");
  CHECK(waits[0].where.ends_with(line));
  check_mentions(waits[1].what, "\"doubler\"");
  ok(first.publish("doubler", spawn(nodes.kit.context(1), doubler, 0)));
  CHECK(ok(std::move(asking)) == 42);
}

TEST_CASE("a name belongs to one living actor, and every member finds it") {
  const Nodes nodes(2);
  const Member first = nodes.join(1);
  const Member second = nodes.join(2);
  const caf::actor one = nodes.spawn_keeper(1, 1);
  const caf::actor two = nodes.spawn_keeper(2, 2);
  const std::string name("a/b \n\0\xff", 7);
  fails(second.lookup(name), Errc::not_found);
  ok(first.publish(name, one));
  CHECK(nodes.ask(2, ok(second.lookup(name))) == 1);
  CHECK(ok(first.lookup(name)) == one);
  ok(first.publish(name, one));
  fails(first.publish(name, nodes.spawn_keeper(1, 3)), Errc::refused);
  fails(second.publish(name, two), Errc::refused);
  fails(second.unpublish(name), Errc::not_found);

  auto next = second.watch(name, ok(second.lookup(name)));
  stop(one);
  ok(end_of(nodes.kit.worker(1), one));
  ok(second.publish(name, two));
  CHECK(ok(std::move(next)) == two);
  const ClusterInfo info = ok(describe_cluster(nodes.kit.worker(0), nodes.options(0)));
  REQUIRE(info.names.size() == 1);
  CHECK(info.names[0].name == name);
  CHECK(info.names[0].member == "2");
  CHECK_FALSE(info.names[0].singleton);

  CHECK(nodes.ask(1, ok(first.lookup(name))) == 2);
  ok(second.unpublish(name));
  fails(first.lookup(name), Errc::not_found);
  fails(first.publish("", two), Errc::invalid_argument);
  fails(first.publish("null", caf::actor()), Errc::invalid_argument);
  fails(first.watch(std::string(256, 'x')), Errc::invalid_argument);
}

TEST_CASE("of members that publish one name at once, one succeeds") {
  const Nodes nodes(3);
  std::vector<Member> members;
  std::vector<Future<void>> attempts;
  for (const std::size_t node : {1U, 2U, 3U}) members.push_back(nodes.join(node));
  for (const std::size_t node : {1U, 2U, 3U})
    attempts.push_back(members[node - 1].publish("prize", nodes.spawn_keeper(node, 0)));
  CHECK(std::ranges::count_if(attempts, [](auto& each) { return each.wait().ok(); }) == 1);
}

TEST_CASE("typed handles are checked") {
  const Nodes nodes(2);
  const Member first = nodes.join(1);
  const Member second = nodes.join(2);
  ok(first.publish("typed", ok(spawn(nodes.kit.worker(1), doubler, 0))));
  ok(first.publish("untyped", nodes.spawn_keeper(1, 1)));
  const auto typed = ok(second.lookup<Doubler>("typed"));
  CHECK(ok(request<std::int32_t>(nodes.kit.worker(2), typed, 4)) == 8);
  CHECK(second.follow<Doubler>("typed").get() == typed);
  fails(second.lookup("typed"), Errc::wrong_type);
  fails(second.lookup<Doubler>("untyped"), Errc::wrong_type);
  fails(second.watch<Doubler>("untyped"), Errc::wrong_type);
  CHECK(second.follow("typed").get() == nullptr);
  fails(second.follow("typed").request(4), Errc::wrong_type);
  for (const char* member : {"1", "2"})
    fails(second.spawn<Doubler>({.member = member}, "keeper", 1), Errc::wrong_type);
}

TEST_CASE("a reference waits for its name, keeps its requests in order, and follows the name") {
  const Nodes nodes(2);
  const Member owner = nodes.join(1);
  const Member user = nodes.join(2);
  const NameRef<> counter = user.follow("counter");
  CHECK(counter.get() == nullptr);
  fails(counter.request(caf::get_atom_v).timeout(1ms), Errc::timed_out);
  counter.request(caf::get_atom_v).detach();
  const auto count = [](caf::event_based_actor* /*self*/, std::int32_t first) -> caf::behavior {
    return {[next = std::make_shared<std::int32_t>(first)](caf::get_atom) { return (*next)++; }};
  };
  std::vector<Future<std::int32_t>> answers;
  Future<void> publishing;
  for (int index = 0; index < 400; ++index) {
    if (index == 100)
      publishing = owner.publish("counter", ok(spawn(nodes.kit.worker(1), count, 0)));
    answers.push_back(counter.request<std::int32_t>(caf::get_atom_v));
  }
  ok(std::move(publishing));
  for (std::int32_t expected = 0; auto& answer : answers) REQUIRE(ok(answer.wait()) == expected++);

  const caf::actor old = counter.get();
  ok(owner.unpublish("counter"));
  ok(owner.publish("counter", nodes.spawn_keeper(1, -1)));
  const caf::actor successor = ok(user.watch("counter", old));
  CHECK(successor == counter.get());
  CHECK(ok(counter.request<std::int32_t>(caf::get_atom_v)) == -1);
}

TEST_CASE("a member publishes another member's actor, but not a stranger's") {
  const Nodes nodes(3);
  const Member first = nodes.join(1);
  const Member host = nodes.join(2);
  const Member user = nodes.join(3);
  const caf::actor remote = ok(first.spawn({.member = "2"}, "keeper", 5));
  ok(first.publish("remote", remote));
  CHECK(nodes.ask(3, ok(user.lookup("remote"))) == 5);
  CHECK(nodes.ask(2, ok(host.lookup("remote"))) == 5);
  CHECK(ok(nodes.kit.connections(3, 1)).empty());
  stop(remote);
  ok(end_of(nodes.kit.worker(1), remote));
  ok(user.publish("remote", nodes.spawn_keeper(3, 6)));

  const auto [to_stranger, back] = ok(nodes.kit.connect(1, 0));
  const caf::actor stranger = ok(spawn_remote(to_stranger, "keeper", 0));
  check_mentions(fails(first.publish("stranger", stranger), Errc::invalid_argument), "no member");
}

TEST_CASE("a killed member's names are free without waiting for its lease") {
  Nodes nodes(3);
  const Member first = nodes.join(1);
  const Member second = nodes.join(2);
  const Member survivor = nodes.join(3);
  ok(first.publish("unused", nodes.spawn_keeper(1, 1)));
  ok(second.publish("used", nodes.spawn_keeper(2, 2)));
  CHECK(nodes.ask(3, ok(survivor.lookup("used"))) == 2);
  const MemberEvents events = survivor.events();
  nodes.kit.kill(2);
  await_event(events, "lost 2");
  fails(survivor.lookup("used"), Errc::not_found);
  nodes.kit.kill(1);
  ok(survivor.publish("unused", nodes.spawn_keeper(3, 3)));
  CHECK(next_event(events) == "lost 1");
}

TEST_CASE("a member that is killed while it answers a probe is found dead") {
  Nodes nodes(2);
  const Member survivor = nodes.join(1);
  const MemberEvents events = survivor.events();
  const auto run_alone = [&nodes](std::size_t node) {
    nodes.kit.thaw(node);
    ok(nodes.kit.worker(0).sleep(20ms));
    nodes.kit.freeze(node);
  };
  // The two take turns, so that in one round the kill comes right after the probe's answer.
  for (int turns = 1; turns <= 4; ++turns) {
    const Member victim = nodes.join(2);
    ok(victim.publish("store", nodes.spawn_keeper(2, 2)));
    CHECK(nodes.ask(1, ok(survivor.lookup("store"))) == 2);
    nodes.kit.freeze(2);
    const caf::actor rival = nodes.spawn_keeper(1, 1);
    auto probing = survivor.publish("store", rival);
    for (int turn = 0; turn < turns; ++turn) {
      run_alone(1);
      run_alone(2);
    }
    nodes.kit.kill(2);
    nodes.kit.thaw(1);
    await_event(events, "lost 2");
    if (probing.wait()) ok(survivor.unpublish("store"));
    ok(nodes.kit.restart(2));
  }
}

TEST_CASE("a lost connection alone does not end a member") {
  const Nodes nodes(2);
  const Member owner = nodes.join(1);
  const Member user = nodes.join(2);
  const MemberEvents events = user.events();
  ok(owner.publish("store", nodes.spawn_keeper(1, 1)));
  CHECK(nodes.ask(2, ok(user.lookup("store"))) == 1);
  for (Endpoint& connection : ok(nodes.kit.connections(1, 2))) std::move(connection).abort();
  // This waits for a probe of the owner.
  fails(user.publish("store", nodes.spawn_keeper(2, 2)), Errc::refused);
  CHECK(ask_until_answered<std::int32_t>(user.follow("store"), caf::get_atom_v) == 1);
  const Member last = nodes.join(0);
  for (const char* each : {"joined 1", "joined 2", "joined 0"}) CHECK(next_event(events) == each);
}

}  // namespace
}  // namespace ferry::testing
