#include <map>

#include "tests/cluster/support.hpp"

namespace ferry::testing {
namespace {

TEST_CASE("actors are spawned by member, by label and on all") {
  const Nodes nodes(3);
  const Member caller = nodes.join(1);
  const Member gpu = nodes.join(2, endless_lease, {{"gpu", "yes"}, {"zone", "a"}});
  const Member plain = nodes.join(3, endless_lease, {{"zone", "a"}});
  CHECK(ok(caller.spawn({.member = "3"}, "keeper", 1)).node() == plain.self().node);
  CHECK(ok(caller.spawn({.labels = {{"gpu", "yes"}}}, "keeper", 1)).node() == gpu.self().node);
  CHECK(nodes.ask(1, ok(caller.spawn({.member = "1"}, "keeper", 4))) == 4);
  CHECK(ok(caller.spawn_all({.labels = {{"zone", "a"}}}, "keeper", 1)).size() == 2);
  const auto all = ok(caller.spawn_all<Doubler>({}, "doubler", 0));
  REQUIRE(all.size() == 3);
  for (std::size_t index = 0; index < all.size(); ++index) {
    CHECK(all[index].node() == caller.members()[index].node);
    CHECK(ok(request<std::int32_t>(nodes.kit.worker(1), all[index], 2)) == 4);
  }

  check_mentions(fails(caller.spawn({.member = "3", .labels = {{"gpu", "yes"}}}, "keeper", 1),
                       Errc::not_found),
                 "gpu=yes");
  for (const char* member : {"1", "2"}) {
    check_mentions(fails(caller.spawn({.member = member}, "unknown"), Errc::not_found), "unknown");
    check_mentions(fails(caller.spawn({.member = member}, "keeper", std::string("text")),
                         Errc::invalid_argument),
                   "takes (int32_t), and was given (std::string)");
  }
  fails(caller.spawn_all({.publish_as = "one"}, "keeper", 1), Errc::invalid_argument);
  const caf::actor named = ok(caller.spawn({.publish_as = "one"}, "keeper", 1));
  fails(caller.spawn({.publish_as = "one"}, "keeper", 2), Errc::refused);
  CHECK(ok(caller.lookup("one")) == named);
}

TEST_CASE("spawns on the least loaded member even out the load") {
  const Nodes nodes(3);
  const Member caller = nodes.join(1);
  const Member busy = nodes.join(2);
  const Member idle = nodes.join(3);
  std::vector<caf::actor> actors(20);
  for (caf::actor& each : actors) each = nodes.spawn_keeper(2, 0);
  ok(caller.spawn_all({}, "keeper", 0));
  const Placement least{.pick = Placement::Pick::least_loaded};
  std::vector<Future<caf::actor>> together(8);
  for (auto& each : together) each = caller.spawn(least, "keeper", 0);
  std::map<caf::node_id, int> placed;
  for (auto& each : together) ++placed[actors.emplace_back(ok(each.wait())).node()];
  CHECK(placed[busy.self().node] == 0);
  CHECK(placed[caller.self().node] > 0);
  CHECK(placed[idle.self().node] > 0);
}

TEST_CASE("a spawn skips members that are dead or frozen") {
  Nodes nodes(4);
  const Member caller = nodes.join(1);
  const Labels pool{{"pool", ""}};
  const Member dead = nodes.join(2, endless_lease, pool);
  const Member frozen = nodes.join(3, short_lease, pool);
  const Member living = nodes.join(4, endless_lease, pool);
  await_event(caller.events(), "joined 4");
  nodes.kit.kill(2);
  nodes.kit.freeze(3);
  auto doomed = caller.spawn({.member = "3"}, "keeper", 0);
  std::vector<Future<caf::actor>> spawns(12);
  for (auto& each : spawns) each = caller.spawn({.labels = pool}, "keeper", 0);
  for (auto& each : spawns) CHECK(ok(each.wait()).node() == living.self().node);
  CHECK_FALSE(doomed.wait());
  nodes.kit.thaw(3);
}

TEST_CASE("a linked actor ends with the member that spawned it") {
  Nodes nodes(2);
  const Member caller = nodes.join(1);
  const Member host = nodes.join(2);
  ok(caller.spawn({.member = "2", .linked = true, .publish_as = "linked"}, "keeper", 0));
  auto ended = end_of(nodes.kit.worker(2), ok(host.lookup("linked")));
  nodes.kit.kill(1);
  ok(std::move(ended));
}

TEST_CASE("named children move together when their member leaves") {
  const Nodes nodes(3);
  const Member home = nodes.join(1);
  const Labels pool{{"pool", ""}};
  Member leaver = nodes.join(2, endless_lease, pool);
  SupervisorSpec spec{.max_restarts = 1};
  for (const char* name : {"one", "two", "three"}) {
    const Placement where{.labels = pool, .publish_as = name};
    spec.children.push_back(
        {.name = name, .start = [&home, where] { return home.spawn(where, "keeper", 9); }});
  }
  const caf::actor supervisor = ok(spawn_supervisor(nodes.kit.worker(1), spec));
  const Member spare = nodes.join(3, endless_lease, pool);
  const std::vector before{ok(home.lookup("one")), ok(home.lookup("two")),
                           ok(home.lookup("three"))};
  ok(std::move(leaver).leave());
  CHECK(ok(home.watch("one", before[0])).node() == spare.self().node);
  CHECK(ok(home.watch("two", before[1])).node() == spare.self().node);
  CHECK(ok(home.watch("three", before[2])).node() == spare.self().node);
  stop(supervisor);
  ok(end_of(nodes.kit.worker(1), supervisor));
}

TEST_CASE("a member is usable at once after its connection was lost") {
  const Nodes nodes(2);
  const Member caller = nodes.join(1);
  const Member host = nodes.join(2);
  for (std::int32_t round = 0; round < 40; ++round) {
    const caf::actor actor = ok(caller.spawn({.member = "2"}, "keeper", round));
    auto down = end_of(nodes.kit.worker(1), actor);
    CHECK(nodes.ask(1, actor) == round);
    for (Endpoint& each : ok(nodes.kit.connections(1, 2))) std::move(each).abort();
    ok(std::move(down));
    ok(nodes.kit.worker(1).sleep(std::chrono::microseconds(100 * round)));
    CHECK(nodes.ask(1, actor) == round);
    stop(actor);
  }
}

TEST_CASE("a worker that stops first dials the members that it has messages for") {
  const Nodes nodes(2);
  const Member sender = nodes.join(1);
  const Member host = nodes.join(2);
  const caf::actor actor = nodes.spawn_keeper(2, 0);
  ok(host.publish("keeper", actor));
  stop(ok(sender.lookup("keeper")));
  ok(nodes.kit.worker(1).clone().close());
  ok(end_of(nodes.kit.worker(2), actor));
}

TEST_CASE("a supervised child moves with its name when its member is killed or frozen") {
  Nodes nodes(4);
  const Member home = nodes.join(1);
  const Labels pool{{"pool", ""}};
  const Member killed = nodes.join(2, endless_lease, pool);
  const Placement where{.labels = pool, .publish_as = "child"};
  const auto start = [member = home.clone(), where] { return member.spawn(where, "keeper", 9); };
  SupervisorSpec spec;
  spec.children.push_back({.name = "child", .start = [&start] { return start(); }});
  const caf::actor supervisor = ok(spawn_supervisor(nodes.kit.worker(1), spec));
  const caf::actor first = ok(home.lookup("child"));
  CHECK(first.node() == killed.self().node);

  const Member frozen = nodes.join(3, 1s, pool);
  nodes.kit.kill(2);
  const caf::actor second = ok(home.watch("child", first));
  CHECK(second.node() == frozen.self().node);

  const Member last = nodes.join(4, endless_lease, pool);
  nodes.kit.freeze(3);
  const caf::actor third = ok(home.watch("child", second));
  CHECK(third.node() == last.self().node);
  CHECK(nodes.ask(4, ok(last.lookup("child"))) == 9);
  nodes.kit.thaw(3);
  stop(supervisor);
  ok(end_of(nodes.kit.worker(1), supervisor));
}

}  // namespace
}  // namespace ferry::testing
