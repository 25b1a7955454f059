#include "tests/cluster/support.hpp"

namespace ferry::testing {
namespace {

TEST_CASE("members see the same list and the same events, and connect to nobody") {
  Nodes nodes(3);
  const Member first = nodes.join(2, endless_lease, {{"gpu", "yes"}});
  const MemberEvents events = first.events();
  const Member second = nodes.join(1);
  Member third = nodes.join(3);
  for (const char* each : {"joined 2", "joined 1", "joined 3"}) CHECK(next_event(events) == each);
  CHECK(names_of(third.members()) == "1 2 3");
  CHECK(first.members() == third.members());
  CHECK(third.members()[1].labels == Labels{{"gpu", "yes"}});
  CHECK(third.members()[1].node == system_of(nodes.kit.context(2)).node());
  CHECK(ok(describe_cluster(nodes.kit.worker(0), nodes.options(0))).members == first.members());
  for (const std::size_t from : {1U, 2U}) CHECK(ok(nodes.kit.connections(from, 3)).empty());

  const Member clone = third.clone();
  const MemberEvents own = third.events();
  ok(std::move(third).leave());
  CHECK(next_event(events) == "left 3");
  await_event(own, "left 3");
  fails(own.next(), Errc::closed);
  CHECK(clone.members().empty());
  fails(clone.lookup("any"), Errc::closed);
  fails(clone.watch("any"), Errc::closed);
  fails(clone.spawn({}, "keeper", 1), Errc::closed);
  fails(clone.events().next(), Errc::closed);
}

TEST_CASE("dropping the last handle and stopping the worker both leave") {
  Nodes nodes(2);
  const Member watcher = nodes.join(1);
  const MemberEvents events = watcher.events();
  static_cast<void>(nodes.join(2));
  const Member again = nodes.join(2);
  auto waiting = again.watch("never");
  ok(nodes.kit.worker(2).clone().close());
  fails(std::move(waiting), Errc::closed);
  for (const char* each : {"joined 1", "joined 2", "left 2", "joined 2", "left 2"})
    CHECK(next_event(events) == each);
}

TEST_CASE("a cluster's handles outlive its context") {
  Nodes nodes(0);
  Context context = ok(make_member_context(Config().set("cluster", nodes.address)));
  Member member = ok(Member::join(ok(context.spawn_worker())));
  ok(member.publish("own", spawn(context, keeper, 1)));
  const NameRef<> name = member.follow("own");
  CHECK(name.get() != nullptr);
  ok(std::move(context).shutdown());
  CHECK(name.get() == nullptr);
  fails(name.request(caf::get_atom_v), Errc::closed);
  ok(std::move(member).leave());
  CHECK(ok(describe_cluster(nodes.kit.worker(0), nodes.options(0))).members.empty());
}

TEST_CASE("a join refuses bad options, a second membership and a name that is in use") {
  const Nodes nodes(2);
  const auto failure = [&](Errc code, const std::function<void(ClusterOptions&)>& change) {
    ClusterOptions options = nodes.options(2);
    change(options);
    return fails(Member::join(nodes.kit.worker(2), options), code);
  };
  const Errc invalid = Errc::invalid_argument;
  check_mentions(failure(invalid, [](auto& bad) { bad.directory = " "; }), "FERRY_CLUSTER");
  check_mentions(failure(invalid, [](auto& bad) { bad.directory = "no port"; }), "no port");
  check_mentions(failure(invalid, [](auto& bad) { bad.directory = "a:1,b:1"; }), "etcd://");
  check_mentions(failure(invalid, [](auto& bad) { bad.directory = "127.0.0.1:0"; }), "port 0");
  check_mentions(failure(invalid, [](auto& bad) { bad.name.resize(256, 'x'); }), "255 bytes");
  check_mentions(failure(invalid, [](auto& bad) { bad.lease = 0s; }), "100 ms");
  check_mentions(failure(invalid, [](auto& bad) { bad.labels[""] = "x"; }), "label");

  const Member member = nodes.join(1);
  check_mentions(failure(Errc::refused, [](auto& bad) { bad.name = "1"; }), "member \"1\" already");
  check_mentions(fails(Member::join(nodes.kit.worker(1), nodes.options(2)), Errc::refused),
                 "this context");
  CHECK(names_of(nodes.join(2).members()) == "1 2");
}

TEST_CASE("a join waits for the directory until its timeout") {
  Nodes nodes(1);
  nodes.stop_directory();
  ClusterOptions hasty = nodes.options(1);
  hasty.timeout = 100ms;
  auto patient = Member::join(nodes.kit.worker(0), nodes.options(0));
  check_mentions(fails(Member::join(nodes.kit.worker(1), hasty), Errc::timed_out), "100 ms");
  nodes.start_directory();
  CHECK(names_of(ok(std::move(patient)).members()) == "0");
}

TEST_CASE("a restarted node takes its old name without waiting for the lease") {
  Nodes nodes(2);
  const Member watcher = nodes.join(1);
  const MemberEvents events = watcher.events();
  const Member old = nodes.join(2);
  ok(nodes.kit.restart(2));
  const Member renewed = nodes.join(2);
  for (const char* each : {"joined 1", "joined 2", "lost 2", "joined 2"})
    CHECK(next_event(events) == each);
}

TEST_CASE("without fast_failover, a killed member keeps its name") {
  Nodes nodes(1);
  ClusterOptions options = nodes.options(1);
  options.fast_failover = false;
  const Member old = ok(Member::join(nodes.kit.worker(1), options));
  ok(nodes.kit.restart(1));
  options.timeout = 300ms;
  CHECK_FALSE(Member::join(nodes.kit.worker(1), options).wait());
  const ClusterInfo info = ok(describe_cluster(nodes.kit.worker(0), nodes.options(0)));
  CHECK(info.members == std::vector{old.self()});
}

TEST_CASE("a frozen member is lost, its monitors fire, and it comes back with its names") {
  Nodes nodes(2);
  const Member watcher = nodes.join(1);
  const Member frozen = nodes.join(2, 2s);
  ok(frozen.publish("store", nodes.spawn_keeper(2, 7)));
  const caf::actor store = ok(watcher.watch("store"));
  CHECK(nodes.ask(1, store) == 7);
  const MemberEvents events = watcher.events();
  auto down = end_of(nodes.kit.worker(1), store);
  nodes.kit.freeze(2);
  await_event(events, "lost 2");
  ok(std::move(down));
  fails(watcher.lookup("store"), Errc::not_found);
  nodes.kit.thaw(2);
  CHECK(next_event(events) == "joined 2");
  CHECK(ok(watcher.watch("store")) == store);
  CHECK(ask_until_answered<std::int32_t>(watcher.follow("store"), caf::get_atom_v) == 7);
}

TEST_CASE("a restart of the directory loses no member and no name") {
  Nodes nodes(4);
  const Member watcher = nodes.join(1);
  const Member owner = nodes.join(2);
  const caf::actor doomed = nodes.spawn_keeper(2, 0);
  ok(owner.publish("store", nodes.spawn_keeper(2, 7)));
  ok(owner.publish("doomed", doomed));
  const Member silent = nodes.join(3, 1s);
  const caf::actor store = ok(watcher.lookup("store"));
  const MemberEvents events = watcher.events();
  await_event(events, "joined 3");

  nodes.stop_directory();
  nodes.kit.partition(0, 3);
  stop(doomed);
  CHECK(nodes.ask(1, ok(watcher.lookup("store"))) == 7);
  CHECK(nodes.ask(1, ok(watcher.spawn({.member = "2"}, "keeper", 8))) == 8);
  nodes.start_directory();

  CHECK(ok(watcher.lookup("store")) == store);
  CHECK(next_event(events) == "lost 3");
  ok(watcher.publish("doomed", nodes.spawn_keeper(1, 0)));
  const Member late = nodes.join(4);
  CHECK(next_event(events) == "joined 4");
  CHECK(ok(late.watch("store")).id() == store.id());
  CHECK(names_of(late.members()) == "1 2 4");
  nodes.kit.heal(0, 3);
  CHECK(next_event(events) == "joined 3");
}

TEST_CASE("a member that is found dead while the directory is away is lost when that is back") {
  Nodes nodes(2);
  const Member watcher = nodes.join(1);
  const Member killed = nodes.join(2);
  ok(killed.publish("store", nodes.spawn_keeper(2, 7)));
  CHECK(nodes.ask(1, ok(watcher.lookup("store"))) == 7);
  const MemberEvents events = watcher.events();
  await_event(events, "joined 2");
  nodes.stop_directory();
  nodes.kit.kill(2);
  fails(events.next().timeout(200ms), Errc::timed_out);
  nodes.start_directory();
  CHECK(next_event(events) == "lost 2");
  fails(watcher.lookup("store"), Errc::not_found);
}

TEST_CASE("a lost member whose name was taken asks for it seldom, and gets it when it is free") {
  Nodes nodes(3);
  const Member watcher = nodes.join(1);
  const MemberEvents events = watcher.events();
  const Member lost = nodes.join(2, 2s);
  nodes.kit.freeze(2);
  await_event(events, "lost 2");
  Member usurper = ok(Member::join(nodes.kit.worker(3), nodes.options(2)));
  nodes.kit.thaw(2);
  const auto sent = [&] { return ok(nodes.kit.worker(2).describe()).counters.messages_sent; };
  const std::uint64_t before = sent();
  const auto began = std::chrono::steady_clock::now();
  ok(nodes.kit.worker(0).sleep(2s));
  const std::uint64_t calls = sent() - before;
  // Each second has two renewals and two attempts, and a few calls go to the new lease.
  CHECK(calls < 15 + 5 * ((std::chrono::steady_clock::now() - began) / 1s));
  ok(std::move(usurper).leave());
  for (const char* each : {"joined 2", "left 2", "joined 2"}) CHECK(next_event(events) == each);
}

TEST_CASE("readers that fall behind are told, and start again from the present members") {
  const Nodes nodes(2);
  const Member watcher = nodes.join(1);
  const MemberEvents idle = watcher.events();
  const MemberEvents busy = watcher.events();
  const caf::scoped_actor observer(system_of(nodes.kit.context(1)));
  watcher.send_events(caf::actor_cast<caf::actor>(observer));
  CHECK(next_event(busy) == "joined 1");
  fails(busy.next().timeout(1ms), Errc::timed_out);
  for (int round = 0; round < 170; ++round) {
    ok(nodes.join(2).leave());
    // A future that is dropped gives its event back.
    busy.next().detach();
    REQUIRE(next_event(busy) == "joined 2");
    REQUIRE(next_event(busy) == "left 2");
  }
  CHECK(next_event(idle) == "overflow ");
  CHECK(next_event(idle) == "joined 1");

  std::vector<MemberEvent> got;
  while (got.size() < 2 || got[got.size() - 2].kind != MemberEvent::Kind::overflow)
    observer->receive([&got](const MemberEvent& event) { got.push_back(event); });
  CHECK(got.size() == 64 + 2);
  CHECK(got.front().member == watcher.self());
  CHECK(got.back().member == watcher.self());
}

TEST_CASE("member events reach an actor of another node") {
  const Nodes nodes(2);
  const Member first = nodes.join(1, endless_lease, {{"zone", "a"}});
  const Member second = nodes.join(2);
  const caf::scoped_actor observer(system_of(nodes.kit.context(2)));
  ok(second.publish("observer", caf::actor_cast<caf::actor>(observer)));
  first.send_events(ok(first.lookup("observer")));
  observer->receive([&](const MemberEvent& event) { CHECK(event.member == first.self()); });
}

}  // namespace
}  // namespace ferry::testing
