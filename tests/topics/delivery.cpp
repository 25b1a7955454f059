// Who gets which events, and what crosses between nodes.

#include <deque>
#include <map>
#include <set>

#include "tests/topics/members.hpp"

namespace ferry::testing {
namespace {

constexpr int events_per_publisher = 1500;

void publish_from(caf::event_based_actor* self, const Topic* topic, int number) {
  if (number == events_per_publisher) return self->quit();
  topic->publish(std::string("actor"), number)
      .via(in_actor(self))
      .then([=](const Result<void>& published) {
        published ? publish_from(self, topic, number + 1) : self->quit();
      });
}

}  // namespace

TEST_CASE("tasks and actors on every member get each publisher's events in order") {
  const TwoMembers two;
  const Observer actor(two.reader);
  const Subscription local = soon(two.writer.topic.subscribe({.max_events = 16}));
  const Subscription remote = soon(two.reader.topic.subscribe());
  const Subscription actors = soon(two.reader.topic.subscribe(actor.handle()));

  spawn(two.reader.context, publish_from, &two.reader.topic, 0);
  std::vector<Future<void>> published;
  published.reserve(events_per_publisher);
  for (int number = 0; number < events_per_publisher; ++number)
    published.push_back(two.writer.topic.publish(std::string("thread"), number));

  std::array<std::map<std::string, int>, 3> counts;
  const auto check = [&counts](std::size_t reader, const std::string& from, int number) {
    REQUIRE(number == counts[reader][from]++);
  };
  for (int count = 0; count < 2 * events_per_publisher; ++count) {
    const caf::message here = soon(local.next());
    check(0, here.get_as<std::string>(0), here.get_as<int>(1));
    const caf::message there = soon(remote.next());
    check(1, there.get_as<std::string>(0), there.get_as<int>(1));
    actor.self->receive([&](const std::string& from, int number) { check(2, from, number); });
  }
  finish(std::move(published));
  CHECK(local.dropped() + remote.dropped() + actors.dropped() + remote.interruptions() == 0);
}

TEST_CASE("a subscriber gets the first publish after its subscribe, from old and new publishers") {
  const TwoMembers two;
  for (int round = 0; round < 40; ++round) {
    const std::string name = "round/" + std::to_string(round);
    const Topic writing = ok(Topic::open(two.writer.cluster, name));
    const Topic reading = ok(Topic::open(two.reader.cluster, name));
    if (round % 2 == 0) soon(writing.publish(-1));
    const auto overflow = round % 4 < 2 ? Overflow::hold : Overflow::drop;
    const Subscription subscription = soon(reading.subscribe({.overflow = overflow}));
    soon(writing.publish(round));
    CHECK(soon(subscription.next<int>()) == round);
    CHECK(subscription.dropped() == 0);
  }
}

TEST_CASE("1 MiB for 200 subscribers on one node crosses once, and they share it") {
  const TwoMembers two(Options{{"transports", "tcp"}});
  std::vector<Subscription> tasks;
  std::deque<Observer> actors;
  for (int count = 0; count < 100; ++count) {
    tasks.push_back(soon(two.reader.topic.subscribe()));
    soon(two.reader.topic.subscribe(actors.emplace_back(two.reader).handle()));
  }
  const std::uint64_t sent_before = two.writer.counters().bytes_sent;
  const std::uint64_t received_before = two.reader.counters().bytes_received;
  soon(two.writer.topic.publish(pattern(mib).freeze()));

  std::set<const void*> copies;
  const auto take = [&copies](const Bytes& bytes) {
    REQUIRE(bytes.size() == mib);
    if (copies.insert(bytes.data()).second) CHECK(has_pattern(bytes.bytes(), mib));
  };
  for (const Subscription& each : tasks) take(soon(each.next<Bytes>()));
  for (const Observer& each : actors) each.self->receive([&](const Bytes& bytes) { take(bytes); });
  CHECK(copies.size() == 1);
  for (const std::uint64_t bytes : {two.writer.counters().bytes_sent - sent_before,
                                    two.reader.counters().bytes_received - received_before}) {
    CHECK(bytes >= mib);
    CHECK(bytes < mib + 16 * kib);
  }
  CHECK(ok(two.directory.worker.describe()).counters.bytes_received < 64 * kib);
}

TEST_CASE(
    "a member with no subscriber gets nothing, and subscribers do not connect to each other") {
  const TwoMembers two;
  const TopicMember second(two.directory.address, "second");
  const TopicMember bystander(two.directory.address, "bystander");
  const Subscription stays = soon(two.reader.topic.subscribe());
  const Subscription goes = soon(second.topic.subscribe());
  CHECK(two.directory.other_connections(second.worker) == 0);

  soon(two.writer.topic.publish(1));
  CHECK(soon(goes.next<int>()) == 1);
  goes.unsubscribe();
  fails(goes.next(), Errc::closed);
  // A holding member answers an event only after it has said that it has no subscriber.
  soon(two.writer.topic.publish(2));
  soon(two.writer.topic.publish(pattern(mib).freeze()));
  expect_range(stays, 1, 3);
  CHECK(soon(stays.next<Bytes>()).size() == mib);
  CHECK(second.counters().bytes_received < 64 * kib);
  CHECK(two.directory.other_connections(bystander.worker) == 0);
}

TEST_CASE("topics whose names start alike are apart, and an event can carry a handle") {
  const TwoMembers two;
  const std::string odd = std::string("news/s/\n\0 ", 10);
  const Subscription news = soon(two.reader.topic.subscribe());
  const Subscription other = soon(ok(Topic::open(two.reader.cluster, odd)).subscribe());
  const Adder adding = ok(spawn(two.writer.worker, adder, 1));
  soon(ok(Topic::open(two.writer.cluster, odd)).publish(adding));
  soon(two.writer.topic.publish(7));
  CHECK(soon(news.next<int>()) == 7);
  CHECK(soon(two.reader.ask<int>(soon(other.next<Adder>()), 2, 3)) == 6);
}

TEST_CASE("cancelling or dropping a next loses no event") {
  const TwoMembers two;
  const Subscription subscription = soon(two.reader.topic.subscribe());
  fails(subscription.next().timeout(1ms), Errc::timed_out);
  subscription.next().detach();
  {
    const auto first = subscription.next<int>();
    const auto second = subscription.next();
    finish(publish_range(two.writer.topic, 0, 3));
    await_condition([&] { return first.ready() && second.ready(); });
  }
  expect_range(subscription, 0, 3);

  soon(two.writer.topic.publish(std::string("text")));
  soon(two.writer.topic.publish(3));
  check_mentions(fails(subscription.next<int>(), Errc::wrong_type), "text");
  expect_range(subscription, 3, 4);
}

TEST_CASE("an event that a node cannot take is counted there, and reaches the others") {
  const DirectoryHost directory;
  const Options quiet{{"log_level", "off"}};
  const TopicMember writer(directory.address, "writer", quiet);
  const TopicMember picky(directory.address, "picky",
                          {{"log_level", "off"}, {"max_actor_message", "64 KiB"}}, false);
  const Subscription misses = soon(picky.topic.subscribe());
  const Subscription gets = soon(writer.topic.subscribe());
  soon(writer.topic.publish(0));
  soon(writer.topic.publish(pattern(mib).freeze()));
  CHECK(misses.dropped() == 1);
  // From CAF 1, all systems of a process know the same types.
#if CAF_MAJOR_VERSION == 0
  soon(writer.topic.publish(Stranger{1}));
  CHECK(misses.dropped() == 2);
#endif
  soon(writer.topic.publish(1));
  expect_range(misses, 0, 2);
  expect_range(gets, 0, 1);
  CHECK(soon(gets.next<Bytes>()).size() == mib);
  CHECK(gets.dropped() == 0);
}

TEST_CASE("bad names, bounds, subscribers and events are refused with their cause") {
  const TwoMembers two;
  const Topic& topic = two.writer.topic;
  const auto refused = [](auto outcome, std::string_view cause) {
    check_mentions(fails(std::move(outcome), Errc::invalid_argument), cause);
  };
  refused(Topic::open(two.writer.cluster, ""), "1 to 255");
  refused(Topic::open(two.writer.cluster, std::string(256, 'x')), "1 to 255");
  soon(ok(Topic::open(two.writer.cluster, std::string(255, 'x'))).subscribe());
  refused(topic.subscribe({.max_events = 0}), "max_events");
  refused(topic.subscribe({.max_bytes = 0}), "max_bytes");
  refused(topic.subscribe(caf::actor()), "null");

  const Observer actor(two.reader);
  refused(soon(two.reader.topic.subscribe(actor.handle())).next(), "actor");
  const Subscription subscription = soon(topic.subscribe());
  soon(two.reader.topic.publish(actor.handle()));
  refused(topic.subscribe(soon(subscription.next<caf::actor>())), "another node");

  const BufferCell cell(pattern(8));
  refused(topic.publish(cell), "Bytes");
  CHECK(cell.take().has_value());
  refused(topic.publish(caf::message()), "at least one");
  refused(topic.publish(caf::exit_msg{{}, caf::exit_reason::kill}), "exit");
  fails(topic.publish(Tag(1)), Errc::wrong_type);
  soon(topic.publish(caf::make_message(1)));
  expect_range(subscription, 1, 2);
  CHECK(subscription.dropped() == 0);
}

}  // namespace ferry::testing
