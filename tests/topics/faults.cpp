// Topics while members die, freeze, are cut off or leave, and while the directory is away.

#include <unistd.h>

#include <csignal>
#include <ferry/testing.hpp>
#include <iostream>

#include "tests/topics/members.hpp"

namespace ferry::testing {
namespace {

/// Subscribes with room for one event, takes the numbers up to 100, and then stops taking.
void subscribe_and_stall(const std::vector<std::string>& arguments) {
  const TopicMember member(arguments[0], arguments[1]);
  const Subscription subscription = soon(member.topic.subscribe({.max_events = 1}));
  std::cout << "subscribed\n" << std::flush;
  expect_range(subscription, 0, 100);
  ok(member.worker.sleep(patience));
}

/// Reports how many of the events it has got or counted, once that is all of them.
void subscribe_and_count(const std::vector<std::string>& arguments) {
  const TopicMember member(arguments[0], "counter", {{"heartbeat_timeout", "120 s"}});
  const Subscription subscription = soon(member.topic.subscribe({.overflow = Overflow::drop}));
  std::cout << "subscribed\n" << std::flush;
  std::uint64_t taken = 0;
  await_condition([&] {
    while (subscription.next().timeout(1ms).wait()) ++taken;
    return taken + subscription.dropped() >= std::stoull(arguments[1]);
  });
  std::cout << taken + subscription.dropped() << (subscription.dropped() > 0 ? " with" : " no")
            << " drops\n";
}

/// A directory, a writer and a reader on the test kit's nodes 0, 1 and 2.
struct FaultyMembers {
  explicit FaultyMembers(Duration lease = 120s, Duration writer_lease = 120s,
                         const Config& config = Config().set("log_level", "off"))
      : nodes(ok(testing::Cluster::create(3, config))),
        writer(join_as(nodes.worker(1), directory.address(), "writer", writer_lease)),
        reader(join_as(nodes.worker(2), directory.address(), "reader", lease)) {}

  /// Cuts a node off from the directory until `witness` has lost it and has had time to give it up.
  void lose(std::size_t node, const ferry::Cluster& witness) {
    await_condition([&] { return witness.members().size() == 2; });
    nodes.partition(0, node);
    await_condition([&] { return witness.members().size() == 1; });
    ok(nodes.worker(0).sleep(300ms));
  }

  testing::Cluster nodes;
  Listener directory = ok(host_directory(nodes.worker(0), "127.0.0.1:0"));
  ferry::Cluster writer;
  ferry::Cluster reader;
  Topic writing = ok(Topic::open(writer, "news"));
  Topic reading = ok(Topic::open(reader, "news"));
};

/// Logs to the standard output while the dials between two listed members time out.
void dial_in_vain(const std::vector<std::string>& /*arguments*/) {
  ::dup2(STDOUT_FILENO, STDERR_FILENO);
  FaultyMembers faulty(120s, 120s, Config().set("connect_timeout", "1 s"));
  faulty.nodes.partition(1, 2);
  const Subscription subscription = soon(faulty.reading.subscribe());
  soon(faulty.writing.publish(0));
  std::cout << "done\n" << std::flush;
}

/// Nodes that lose each other only when a test ends their connections.
Config without_heartbeats() { return Config().set("heartbeat_timeout", "600 s"); }

/// Logs to the standard output while a publisher reads an unsubscribe and a close in one turn.
void unsubscribe_and_close(const std::vector<std::string>& /*arguments*/) {
  ::dup2(STDOUT_FILENO, STDERR_FILENO);
  FaultyMembers faulty(120s, 120s, without_heartbeats());
  const Subscription subscription = soon(faulty.reading.subscribe());
  soon(faulty.writing.publish(0));
  faulty.nodes.freeze(1);
  subscription.unsubscribe();
  ok(faulty.nodes.worker(2).sleep(50ms));
  auto closing = faulty.nodes.worker(2).clone().close();
  ok(faulty.nodes.worker(0).sleep(100ms));
  faulty.nodes.thaw(1);
  soon(std::move(closing));
  soon(faulty.nodes.worker(1).clone().close());
  std::cout << "done\n" << std::flush;
}

}  // namespace

TEST_CASE("the count is exact after members have lost each other") {
  FaultyMembers faulty(1s, 1s);
  const Subscription subscription = soon(faulty.reading.subscribe());
  int taken = 0;
  SUBCASE("that were in touch") {
    soon(faulty.writing.publish(0));
    expect_range(subscription, 0, ++taken);
  }
  SUBCASE("before the first publish") {}
  faulty.nodes.partition(1, 2);
  faulty.lose(2, faulty.writer);
  finish(publish_range(faulty.writing, taken, taken + 100));
  faulty.nodes.heal(0, 2);
  await_condition([&] { return faulty.writer.members().size() == 2; });
  faulty.lose(1, faulty.reader);
  faulty.nodes.heal(0, 1);
  faulty.nodes.heal(1, 2);
  await_condition([&] { return subscription.dropped() > 0; });
  CHECK(subscription.dropped() == 100);
}

TEST_CASE("events that arrived do not count as dropped when their lost publisher returns") {
  FaultyMembers faulty(120s, 2s);
  const Subscription subscription = soon(faulty.reading.subscribe({.overflow = Overflow::drop}));
  soon(faulty.writing.publish(0));
  expect_range(subscription, 0, 1);
  faulty.nodes.cut(2, 1);
  finish(publish_range(faulty.writing, 1, 50));
  expect_range(subscription, 1, 50);
  faulty.nodes.partition(1, 2);
  faulty.lose(1, faulty.reader);
  soon(faulty.writing.publish(50));
  faulty.nodes.heal(0, 1);
  faulty.nodes.heal(1, 2);
  // The last event may have waited in a dial that now succeeds.
  std::uint64_t taken = 0;
  await_condition([&] {
    if (subscription.next().timeout(1ms).wait()) ++taken;
    return taken + subscription.dropped() > 0;
  });
  CHECK(taken + subscription.dropped() == 1);
}

TEST_CASE("a publisher that leaves or stops right after its first events interrupts nobody") {
  const DirectoryHost directory;
  const TopicMember reader(directory.address, "reader");
  const Subscription subscription = soon(reader.topic.subscribe());
  for (int round = 0; round < 6; ++round) {
    {
      TopicMember writer(directory.address, "");
      const bool leaves = round % 2 == 0;
      // A worker that stops gives a dial only a moment, so this one connects first.
      if (!leaves) soon(writer.topic.publish(0));
      const auto unfinished = publish_range(writer.topic, leaves ? 0 : 1, 20);
      if (leaves) soon(std::move(writer.cluster).leave());
    }
    expect_range(subscription, 0, 20);
  }
  CHECK(subscription.dropped() + subscription.interruptions() == 0);
}

TEST_CASE("a topic's failed dials are not logged") {
  Process members(command_for(dial_in_vain, {}));
  // A listener may log the handshake that the partition has cut short.
  std::string line = members.read_line().value_or("");
  while (line.find("handshake") != std::string::npos) line = members.read_line().value_or("");
  INFO(line);
  CHECK(line == "done");
}

TEST_CASE("a topic's answer to a member that is closing is not logged as lost") {
  Process members(command_for(unsubscribe_and_close, {}));
  const std::string line = members.read_line().value_or("");
  INFO(line);
  CHECK(line == "done");
}

TEST_CASE("a publisher that has left before the directory shows it interrupts nobody") {
  FaultyMembers faulty(120s, 120s, without_heartbeats());
  const Subscription subscription = soon(faulty.reading.subscribe());
  await_condition([&] { return faulty.writer.members().size() == 2; });
  ok(faulty.nodes.delay(0, 2, 300ms));
  soon(faulty.writing.publish(0));
  ok(faulty.nodes.worker(0).sleep(50ms));
  soon(std::move(faulty.writer).leave());
  soon(faulty.nodes.worker(1).clone().close());
  await_condition([&] { return faulty.reader.members().size() == 1; });
  expect_range(subscription, 0, 1);
  CHECK(subscription.dropped() + subscription.interruptions() == 0);
}

TEST_CASE("a member that has unsubscribed gets nothing, even if an old listing is read again") {
  FaultyMembers faulty(120s, 120s, without_heartbeats());
  const Subscription subscription = soon(faulty.reading.subscribe());
  soon(faulty.writing.publish(0));
  faulty.nodes.cut(2, 0);
  faulty.nodes.cut(1, 2);
  subscription.unsubscribe();
  soon(faulty.writing.publish(1));
  soon(faulty.writing.subscribe()).unsubscribe();
  faulty.nodes.heal(1, 2);
  faulty.nodes.heal(2, 0);
  const auto received = [&] {
    return ok(faulty.nodes.worker(2).describe()).counters.bytes_received;
  };
  await_condition([&] {
    const std::uint64_t before = received();
    soon(faulty.writing.publish(pattern(64 * kib).freeze()));
    return received() - before < 64 * kib;
  });
}

TEST_CASE("a holding subscriber's process is killed, and the publisher goes on") {
  const Options options = each_link({{"log_level", "off"}});
  const TwoMembers two(options);
  const Subscription survivor = soon(two.reader.topic.subscribe({.max_events = 2000}));
  Process victim(command_for(subscribe_and_stall, {two.directory.address, "victim"}),
                 {environment_with(options)});
  REQUIRE(victim.read_line() == "subscribed");
  finish(publish_range(two.writer.topic, 0, 101));
  auto held = publish_range(two.writer.topic, 101, 1300);
  expect_range(survivor, 0, 102);
  CHECK_FALSE(held.front().ready());

  victim.kill();
  finish(std::move(held));
  soon(two.writer.topic.publish(1300));
  expect_range(survivor, 102, 1301);
  CHECK(survivor.dropped() + survivor.interruptions() == 0);
}

TEST_CASE("a dropping subscriber's frozen process delays nobody, and counts what it has missed") {
  constexpr int count = 200;
  const TwoMembers two(Options{{"heartbeat_timeout", "120 s"}, {"send_queue_bytes", "8 MiB"}});
  const Subscription awake = soon(two.reader.topic.subscribe());
  Process frozen(command_for(subscribe_and_count, {two.directory.address, std::to_string(count)}));
  REQUIRE(frozen.read_line() == "subscribed");
  frozen.signal(SIGSTOP);
  const Bytes payload = pattern(256 * kib).freeze();
  for (int number = 0; number < count; ++number) {
    soon(two.writer.topic.publish(number, payload));
    REQUIRE(soon(awake.next()).get_as<int>(0) == number);
  }
  frozen.signal(SIGCONT);
  CHECK(frozen.read_line() == "200 with drops");
}

TEST_CASE("a holding subscriber's frozen node lets go when it is lost, and counts on its return") {
  FaultyMembers faulty(2s);
  const Subscription subscription = soon(faulty.reading.subscribe());
  soon(faulty.writing.publish(0));
  faulty.nodes.freeze(2);
  finish(publish_range(faulty.writing, 1, 1500));
  faulty.nodes.thaw(2);
  std::uint64_t taken = 0;
  await_condition([&] {
    while (subscription.next().timeout(100ms).wait()) ++taken;
    return taken + subscription.dropped() >= 1500;
  });
  CHECK(taken + subscription.dropped() == 1500);
  CHECK(subscription.interruptions() > 0);
}

TEST_CASE("events that are lost with a connection are counted, and the topic goes on") {
  FaultyMembers faulty;
  const Subscription subscription = soon(faulty.reading.subscribe({.overflow = Overflow::drop}));
  soon(faulty.writing.publish(0));
  expect_range(subscription, 0, 1);
  faulty.nodes.partition(1, 2);
  finish(publish_range(faulty.writing, 1, 11));
  await_condition([&] { return subscription.interruptions() > 0; });
  // Both may have dialled, and then the events can be on the connection that ends second.
  await_condition([&] { return ok(faulty.nodes.connections(2, 1)).empty(); });
  faulty.nodes.heal(1, 2);
  await_condition([&] { return subscription.dropped() > 0; });
  CHECK(subscription.dropped() == 10);

  // A subscribe is done once the publisher has answered.
  await_condition([&] { return soon(faulty.reading.subscribe()).interruptions() == 0; });
  soon(faulty.writing.publish(11));
  expect_range(subscription, 11, 12);
}

TEST_CASE("a publisher's death is reported, and does not stop a later subscribe") {
  FaultyMembers faulty;
  const Subscription subscription = soon(faulty.reading.subscribe());
  soon(faulty.writing.publish(0));
  faulty.nodes.kill(1);
  await_condition([&] { return subscription.interruptions() > 0; });
  const Subscription later = soon(faulty.reading.subscribe({.overflow = Overflow::drop}));
  soon(faulty.reading.publish(1));
  expect_range(subscription, 0, 2);
  expect_range(later, 1, 2);
}

TEST_CASE("events flow while the directory is away, and subscriptions survive its restart") {
  const Options quiet{{"log_level", "off"}};
  std::optional<DirectoryHost> first(std::in_place, quiet);
  const std::string address = first->address;
  const TopicMember writer(address, "writer", quiet);
  const TopicMember reader(address, "reader", quiet);
  const Subscription subscription = soon(reader.topic.subscribe());
  soon(writer.topic.publish(0));
  first.reset();
  soon(writer.topic.publish(1));
  soon(reader.topic.publish(2));
  expect_range(subscription, 0, 3);

  auto waiting = writer.topic.subscribe();
  const Node host(quiet);
  const Listener second = ok(host_directory(host.worker, address));
  const Subscription newer = soon(std::move(waiting));
  // This needs a new key, so the reader has registered again afterwards.
  const Subscription other = soon(ok(Topic::open(reader.cluster, "other")).subscribe());
  const TopicMember late(address, "late", quiet);
  soon(late.topic.publish(3));
  expect_range(subscription, 3, 4);
  expect_range(newer, 3, 4);
  CHECK(subscription.dropped() + subscription.interruptions() == 0);
}

TEST_CASE("a subscribe fails if the directory stays away") {
  const Options quiet{{"log_level", "off"}};
  std::optional<DirectoryHost> directory(std::in_place, quiet);
  const Node node(quiet);
  const ferry::Cluster cluster =
      ok(ferry::Cluster::join(node.worker, {.directory = directory->address, .timeout = 2s}));
  directory.reset();
  const Topic topic = ok(Topic::open(cluster, "news"));
  fails(topic.subscribe().timeout(1ms), Errc::timed_out);
  check_mentions(fails(topic.subscribe(), Errc::timed_out), "directory");
}

TEST_CASE("a leave or a shutdown ends every wait") {
  TwoMembers two;
  const Subscription remote = soon(two.reader.topic.subscribe({.max_events = 1}));
  const Subscription local = soon(two.writer.topic.subscribe());
  const Subscription quiet = soon(ok(Topic::open(two.writer.cluster, "quiet")).subscribe());
  soon(two.writer.topic.publish(0));
  auto held = two.writer.topic.publish(1);
  auto waiting = quiet.next();
  expect_range(local, 0, 2);
  soon(two.reader.topic.subscribe()).unsubscribe();

  SUBCASE("leave") {
    const ferry::Cluster clone = two.writer.cluster.clone();
    soon(std::move(two.writer.cluster).leave());
    fails(Topic::open(clone, "news"), Errc::closed);
    await_condition([&] { return remote.dropped() == 1; });
    CHECK(remote.interruptions() == 0);
  }
  SUBCASE("shutdown") { const Context stopping = std::move(two.writer.context); }
  fails(std::move(held), Errc::closed);
  fails(std::move(waiting), Errc::closed);
  fails(local.next(), Errc::closed);
  fails(two.writer.topic.publish(2), Errc::closed);
  fails(two.writer.topic.subscribe(), Errc::closed);
  expect_range(remote, 0, 1);
}

TEST_CASE("events that were published before a leave arrive, and can be taken after one") {
  TwoMembers two;
  const Subscription remote = soon(two.reader.topic.subscribe({.overflow = Overflow::drop}));
  const Subscription local = soon(two.writer.topic.subscribe({.overflow = Overflow::drop}));
  finish(publish_range(two.writer.topic, 0, 500));
  soon(std::move(two.writer.cluster).leave());
  expect_range(remote, 0, 500);
  expect_range(local, 0, 500);
  fails(local.next(), Errc::closed);
}

TEST_CASE("a member stops being a publisher of a topic that it no longer uses, until it does") {
  const TwoMembers two;
  const Subscription other = soon(ok(Topic::open(two.reader.cluster, "other")).subscribe());
  const auto newcomer_connects = [&two] {
    const ActorNode node;
    const ferry::Cluster cluster = join_as(node.worker, two.directory.address, "");
    soon(ok(Topic::open(cluster, "other")).subscribe());
    return two.directory.other_connections(node.worker) > 0;
  };
  {
    const Topic topic = ok(Topic::open(two.writer.cluster, "other"));
    soon(topic.publish(0));
    CHECK(newcomer_connects());
  }
  await_condition([&] {
    ok(two.reader.worker.sleep(250ms));
    return !newcomer_connects();
  });
  soon(ok(Topic::open(two.writer.cluster, "other")).publish(1));
  expect_range(other, 0, 2);
  CHECK(other.dropped() + other.interruptions() == 0);
}

}  // namespace ferry::testing
