// What a slow subscriber does to publishers and to other subscribers.

#include <atomic>

#include "tests/topics/members.hpp"

namespace ferry::testing {
namespace {

void expect_held(Future<void> published) {
  fails(std::move(published).timeout(50ms), Errc::timed_out);
}

}  // namespace

TEST_CASE("a holding subscriber holds the publishers of its topic, and nobody else") {
  const TwoMembers two;
  const Subscription slow = soon(two.reader.topic.subscribe({.max_events = 3}));
  const Subscription quick = soon(two.reader.topic.subscribe());
  const Subscription other = soon(ok(Topic::open(two.reader.cluster, "other")).subscribe());
  finish(publish_range(two.writer.topic, 0, 3));
  auto held = publish_range(two.writer.topic, 3, 5);
  expect_range(quick, 0, 5);
  soon(ok(Topic::open(two.writer.cluster, "other")).publish(9));
  expect_range(other, 9, 10);
  CHECK_FALSE(held[0].ready());

  expect_range(slow, 0, 1);
  soon(std::move(held[0]));
  // The timeout ends only the wait.
  expect_held(std::move(held[1]));
  expect_range(slow, 1, 5);
  CHECK(slow.dropped() == 0);
}

TEST_CASE("bytes bound a subscriber too, and a larger event still gets through") {
  const TwoMembers two;
  const Subscription holds = soon(two.reader.topic.subscribe({.max_bytes = 1000}));
  const Subscription drops =
      soon(two.reader.topic.subscribe({.overflow = Overflow::drop, .max_bytes = 1000}));
  soon(two.writer.topic.publish(pattern(6 * mib).freeze()));
  expect_held(two.writer.topic.publish(1));
  CHECK(soon(holds.next<Bytes>()).size() == 6 * mib);
  expect_range(holds, 1, 2);
  CHECK(soon(drops.next<Bytes>()).size() == 6 * mib);
  CHECK(drops.dropped() == 1);
}

TEST_CASE("a holding subscriber lets go when it unsubscribes, is dropped, exits or leaves") {
  TwoMembers two;
  const SubscribeOptions one{.max_events = 1};
  const auto hold = [&two] {
    soon(two.writer.topic.publish(0));
    expect_held(two.writer.topic.publish(1));
    return publish_range(two.writer.topic, 2, 1200);
  };
  std::optional<Subscription> subscription = soon(two.reader.topic.subscribe(one));
  auto held = hold();
  subscription->unsubscribe();
  finish(std::move(held));

  subscription = soon(two.reader.topic.subscribe(one));
  held = hold();
  subscription.reset();
  finish(std::move(held));

  std::optional<Observer> actor(two.reader);
  two.reader.topic.subscribe(actor->handle(), one).detach();
  soon(two.reader.topic.subscribe(one));
  held = hold();
  actor.reset();
  finish(std::move(held));

  subscription = soon(two.reader.topic.subscribe(one));
  held = hold();
  soon(std::move(two.reader.cluster).leave());
  finish(std::move(held));
}

TEST_CASE("a dropping subscriber keeps the oldest events, and counts the rest exactly") {
  const TwoMembers two;
  const SubscribeOptions five{.overflow = Overflow::drop, .max_events = 5};
  const Observer actor(two.reader);
  const Subscription actors = soon(two.reader.topic.subscribe(actor.handle(), five));
  const Subscription tasks = soon(two.reader.topic.subscribe(five));
  const Subscription roomy =
      soon(two.reader.topic.subscribe({.overflow = Overflow::drop, .max_events = 3000}));
  finish(publish_range(two.writer.topic, 0, 3000));
  expect_range(roomy, 0, 3000);
  CHECK(tasks.dropped() == 2995);
  CHECK(actors.dropped() == 2995);
  expect_range(tasks, 0, 5);
  for (int expected = 0; expected < 5; ++expected)
    actor.self->receive([expected](int number) { CHECK(number == expected); });

  soon(two.writer.topic.publish(3000));
  expect_range(tasks, 3000, 3001);
  actor.self->receive([](int number) { CHECK(number == 3000); });
}

TEST_CASE("an event counts against an actor until that actor has handled it") {
  const TwoMembers two;
  const Observer slow(two.reader);
  const Subscription unread = soon(two.reader.topic.subscribe());
  soon(two.reader.topic.subscribe(slow.handle(), {.max_events = 2}));
  finish(publish_range(two.writer.topic, 0, 2));
  auto third = two.writer.topic.publish(2);
  slow.self->receive([&](int /*first*/) {
    expect_held(two.writer.topic.publish(3));
    CHECK_FALSE(third.ready());
  });
  soon(std::move(third));
}

TEST_CASE("a subscriber's answers, errors and delegations harm nobody") {
  const TwoMembers two;
  const Observer sink(two.writer);
  const Subscription witness = soon(two.reader.topic.subscribe());
  soon(two.writer.topic.publish(sink.handle()));
  const auto far = soon(witness.next<caf::actor>());
  const auto subscribe = [&two](const auto& handler) {
    const auto body = [handler](caf::event_based_actor* self, int /*unused*/) -> caf::behavior {
      return {[=](int number) { return handler(self, number); }};
    };
    soon(two.reader.topic.subscribe(ok(spawn(two.reader.worker, body, 0)), {.max_events = 1}));
  };
  using Self = caf::event_based_actor*;
  subscribe([](Self /*self*/, int number) { return number; });
  subscribe([](Self /*self*/, int /*number*/) -> caf::result<int> {
    return to_caf_error({Errc::refused, "no"});
  });
  subscribe([](Self self, int /*number*/) { self->quit(to_caf_error({Errc::refused, "no"})); });
  subscribe([far](Self self, int number) { return self->delegate(far, number); });
  finish(publish_range(two.writer.topic, 0, 5));
  expect_range(witness, 0, 5);
  for (int expected = 0; expected < 5; ++expected)
    sink.self->receive([expected](int number) { CHECK(number == expected); });
}

TEST_CASE("a publisher that ignores its futures meets a bound, and goes on afterwards") {
  const TwoMembers two(Options{{"send_queue_length", "2000"}, {"send_queue_bytes", "8 MiB"}});
  const Subscription subscription = soon(two.reader.topic.subscribe({.max_events = 1}));
  soon(two.writer.topic.publish(0));
  for (int number = 1; number <= 2000; ++number) two.writer.topic.publish(number).detach();
  check_mentions(fails(two.writer.topic.publish(-1), Errc::queue_full), "send_queue_length");
  expect_range(subscription, 0, 2001);
  soon(two.writer.topic.publish(2001));

  const Bytes large = pattern(mib).freeze();
  for (int count = 0; count < 8; ++count) two.writer.topic.publish(large).detach();
  check_mentions(fails(two.writer.topic.publish(large), Errc::queue_full), "send_queue_bytes");
  expect_range(subscription, 2001, 2002);
  for (int count = 0; count < 8; ++count) CHECK(soon(subscription.next<Bytes>()).size() == mib);
  CHECK(subscription.dropped() == 0);
}

TEST_CASE("refused events whose futures are ignored are logged once") {
  const auto warnings = std::make_shared<std::atomic<int>>(0);
  const DirectoryHost directory;
  const Context context = ok(Context::create(
      Config().set("send_queue_length", "100").log_to([warnings](LogLevel, std::string_view line) {
        if (line.find("queue_full") != std::string_view::npos) ++*warnings;
      })));
  const Worker worker = ok(context.spawn_worker());
  const ferry::Cluster cluster = join_as(worker, directory.address, "alone");
  const Topic topic = ok(Topic::open(cluster, "news"));
  const Subscription subscription = soon(topic.subscribe({.max_events = 1}));
  soon(topic.publish(0));
  for (int number = 1; number < 500; ++number) topic.publish(number).detach();
  expect_range(subscription, 0, 101);
  CHECK(*warnings == 1);
}

}  // namespace ferry::testing
