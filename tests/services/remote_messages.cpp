#include <algorithm>
#include <future>

#include "tests/support/nodes.hpp"

namespace ferry::testing {
namespace {

/// Blocks its thread in the first message, until it is let go.
caf::behavior sluggard(caf::event_based_actor* /*self*/, const std::shared_future<void>& release,
                       const std::shared_ptr<std::atomic<std::int32_t>>& next) {
  return {[=](std::int32_t number, const std::string& /*ballast*/) {
    release.wait();
    if (number == *next) ++*next;
  }};
}

}  // namespace

TEST_CASE("a published actor answers requests and delegates") {
  const Options options = each_link();
  const ActorNode node(options);
  const Remote remote(node, options);
  const caf::actor scheduled = remote.actor();
  const caf::actor pinned = remote.actor("pinned");
  CHECK((scheduled == remote.actor() && scheduled.node() != system_of(node.context).node()));
  const Observer observer(node);
  observer.self->request(scheduled, caf::infinite, 7)
      .receive([](std::int32_t echo) { CHECK(echo == 7); },
               [](const caf::error&) { FAIL("no echo"); });
  observer.self->send(pinned, 8);
  observer.self->receive(
      [&](std::int32_t echo) { CHECK((echo == 8 && observer.self->current_sender() == pinned)); });

  // There, on to another actor there, and back to one here.
  const caf::actor own = ok(spawn(node.worker, servant, 0));
  for (const caf::actor& next : {pinned, own}) {
    ok(node.ask(scheduled, "keep", next));
    CHECK(ok(node.ask<caf::actor>(scheduled, "give")) == next);
    CHECK(ok(node.ask<std::int32_t>(scheduled, "pass", 9)) == 9);
  }
}

TEST_CASE("lookups check the name and the interface") {
  const ActorNode node;
  const Remote remote(node, {});
  CHECK(ok(node.ask<std::int32_t>(ok(lookup<Adder>(remote.endpoint, "adder")), 2, 3)) == 5);
  check_mentions(fails(lookup<Adder>(remote.endpoint, "servant"), Errc::wrong_type), "is untyped");
  fails(lookup(remote.endpoint, "adder"), Errc::wrong_type);
  using Other = TypedActor<caf::result<std::string>(std::string)>;
  fails(lookup<Other>(remote.endpoint, "adder"), Errc::wrong_type);
  check_mentions(fails(lookup(remote.endpoint, "no\none"), Errc::not_found), "no\\x0aone");
  fails(lookup(remote.endpoint, std::string(256, 'n')), Errc::invalid_argument);
  fails(watch(remote.endpoint, "later").timeout(5ms), Errc::timed_out);

  const caf::actor own = spawn(node.context, servant, 0);
  ok(publish(node.context, "own", own));
  fails(publish(node.context, "own", spawn(node.context, servant, 0)), Errc::refused);
  fails(publish(node.context, "null", caf::actor()), Errc::invalid_argument);
  const Loopback ends(node.worker);
  CHECK(ok(lookup(ends.client, "own")) == own);
  ok(unpublish(node.context, "own"));
  fails(lookup(ends.client, "own"), Errc::not_found);
  fails(unpublish(node.context, "own"), Errc::not_found);
}

TEST_CASE("an actor is looked up by rank and may be published late") {
  const ActorNode first;
  const ActorNode second;
  const std::vector addresses{ok(first.worker.address()), ok(second.worker.address())};
  const Group group = ok(Group::from_addresses(first.worker, 0, addresses));
  auto looking = lookup<Adder>(group, 1, "adder");
  const Group other = ok(Group::from_addresses(second.worker, 1, addresses));
  ok(other.endpoint(0));
  ok(publish(second.context, "adder", spawn(second.context, adder, 10)));
  CHECK(ok(first.ask<std::int32_t>(ok(looking.wait()), 1, 1)) == 12);
  fails(lookup(group, 2, "adder"), Errc::invalid_argument);
}

TEST_CASE("a registered type is spawned on another node") {
  const ActorNode node;
  const Remote remote(node, {});
  const caf::actor spawned = ok(spawn_remote(remote.endpoint, "servant", 0));
  CHECK(ok(node.ask<std::int32_t>(spawned, "pid")) == remote.process.id());
  CHECK(ok(node.ask<std::int32_t>(ok(spawn_remote<Adder>(remote.endpoint, "adder", 100)), 1, 2)) ==
        103);
  check_mentions(fails(spawn_remote(remote.endpoint, "butler"), Errc::not_found), "butler");
  fails(spawn_remote(remote.endpoint, "servant", "text"), Errc::invalid_argument);
  fails(spawn_remote(remote.endpoint, "adder", 1), Errc::wrong_type);
}

TEST_CASE("buffers and tensors travel inside messages") {
  const Options options = each_link();
  const ActorNode node(options);
  const Remote remote(node, options);
  const Parcel sent{
      "label",
      pattern(3 * mib, 1).freeze(),
      {BufferCell(pattern(5, 2)), BufferCell(), BufferCell(pattern(mib, 3))},
      TensorCell(ok(Tensor::wrap(ElementType::float32, {256, 1024}, pattern(mib, 4))))};
  fails(serialize(sent), Errc::invalid_argument);
  const Parcel back = ok(node.ask<Parcel>(remote.actor(), sent));
  CHECK_FALSE(sent.buffers[0].take());
  CHECK((back.label == "label" && has_pattern(back.bytes.bytes(), 3 * mib, 1)));
  const Buffer small = back.buffers.at(0).take().value_or(Buffer());
  const Buffer large = back.buffers.at(2).take().value_or(Buffer());
  const Tensor tensor = back.tensor.take().value_or(Tensor());
  CHECK((has_pattern(small.bytes(), 5, 2) && !back.buffers[1].take() &&
         has_pattern(large.bytes(), mib, 3)));
  CHECK((tensor.shape() == Shape{256, 1024} && has_pattern(tensor.bytes(), mib, 4)));
}

TEST_CASE("order between two actors holds whatever the sizes and the down message comes last") {
  const Options options = each_link();
  const ActorNode node(options);
  const Remote remote(node, options);
  for (const char* name : {"servant", "pinned"}) {
    const Observer observer(node);
    const caf::actor sender = remote.actor(name);
    observer.self->monitor(sender);
    caf::anon_send(sender, "burst", observer.handle());
    std::int32_t next = 0;
    bool down = false;
    while (!down) {
      observer.self->receive(
          [&next](std::int32_t number, const Bytes&) { REQUIRE(number == next++); },
          [&down](const caf::down_msg&) { down = true; });
    }
    CHECK(next == 10'000);
  }
}

TEST_CASE("a slow actor holds its sender back and no other actor") {
  const Options options = each_link({{"send_queue_bytes", "2M"}});
  std::promise<void> release;
  const auto next = std::make_shared<std::atomic<std::int32_t>>(0);
  const ActorNode slow(options);
  const ActorNode node(options);
  ok(publish(slow.context, "slow",
             spawn(slow.context, sluggard, release.get_future().share(), next)));
  ok(publish(slow.context, "other", ok(spawn(slow.worker, servant, 0))));
  const Endpoint peer = ok(node.worker.connect(ok(slow.worker.address())));
  const caf::actor actor = ok(lookup(peer, "slow"));
  const std::string ballast(10 * kib, 'b');
  std::vector<Future<void>> requests;
  requests.reserve(1000);
  for (std::int32_t number = 0; number < 1000; ++number) {
    // The window must fill before the queue does, however late the worker runs.
    if (number < 480) ok(writable(actor));
    requests.push_back(node.ask(actor, number, ballast));
  }
  check_mentions(fails(requests.back().wait(), Errc::queue_full), "ferry::writable");
  fails(writable(actor).timeout(20ms), Errc::timed_out);
  CHECK(ok(node.ask<std::int32_t>(ok(lookup(peer, "other")), 1)) == 1);

  release.set_value();
  ok(writable(actor));
  requests.pop_back();
  const auto taken =
      std::ranges::count_if(requests, [](Future<void>& each) { return each.wait().ok(); });
  // A window of 4 MiB there, and the queue of 2 MiB here.
  CHECK((taken == *next && taken > 550 && taken < 650));
}

TEST_CASE("a handle keeps its connection open and the last one lets it close") {
  const ActorNode node;
  const ActorNode other;
  ok(publish(other.context, "servant", spawn(other.context, servant, 0)));
  std::promise<Error> ended;
  caf::actor actor;
  {
    const Loopback ends(other.worker);
    const Endpoint client = ok(node.worker.connect(ends.listener.address()));
    const Endpoint server = ok(ends.listener.accept());
    client.on_close([&ended](const Error& ending) { ended.set_value(ending); });
    actor = ok(lookup(client, "servant"));
  }
  auto ending = ended.get_future();
  CHECK(ending.wait_for(2500ms) == std::future_status::timeout);
  actor = nullptr;
  const Errc code = ending.get().code();
  CHECK((code == Errc::closed || code == Errc::peer_closed));
}

TEST_CASE("messages sent just before a shutdown arrive") {
  const ActorNode node;
  const Observer observer(node);
  ok(publish(node.context, "observer", observer.handle()));
  {
    const ActorNode leaver;
    const caf::actor actor =
        ok(lookup(ok(leaver.worker.connect(ok(node.worker.address()))), "observer"));
    for (std::int32_t number = 0; number < 1000; ++number)
      caf::anon_send(actor, number, pattern(10 * kib).freeze());
  }
  for (std::int32_t next = 0; next < 1000; ++next)
    observer.self->receive([next](std::int32_t number, const Bytes&) { REQUIRE(number == next); });
}

TEST_CASE("a message that is sent just before a close arrives") {
  const ActorNode node;
  const ActorNode client;
  const Observer observer(node);
  ok(publish(node.context, "observer", observer.handle()));
  for (std::int32_t round = 0; round < 20; ++round) {
    Endpoint peer = ok(client.worker.connect(ok(node.worker.address())));
    const caf::actor actor = ok(lookup(peer, "observer"));
    const Observer monitor(client);
    monitor.self->monitor(actor);
    // Held, so that the worker finds both in its inbox at once.
    std::promise<void> go;
    client.worker.post([held = go.get_future()] { held.wait(); });
    caf::anon_send(actor, round);
    auto closing = std::move(peer).close();
    go.set_value();
    ok(closing.wait());
    observer.self->receive([round](std::int32_t number) { CHECK(number == round); });
    static_cast<void>(monitor.next_down());
  }
}

TEST_CASE("an exit and the down of a new sender come behind the messages that wait") {
  const ActorNode node;
  const ActorNode client;
  const Observer observer(node);
  ok(publish(node.context, "observer", observer.handle()));
  const caf::actor far =
      ok(lookup(ok(client.worker.connect(ok(node.worker.address()))), "observer"));
  const auto flood = [](caf::event_based_actor* self, const caf::actor& to) {
    for (std::int32_t number = 0; number < 20; ++number)
      self->send(to, number, pattern(mib).freeze());
    self->send_exit(to, caf::exit_reason::user_shutdown);
    self->quit(to_caf_error({Errc::refused, "all sent"}));
  };
  ok(spawn(client.worker, flood, far));
  for (std::int32_t next = 0; next < 20; ++next) {
    observer.self->receive(
        [&](std::int32_t number, const Bytes&) {
          CHECK(number == next);
          if (next == 0) observer.self->monitor(observer.self->current_sender());
        },
        [](const caf::exit_msg&) { FAIL("the exit overtook"); },
        [](const caf::down_msg&) { FAIL("the down overtook"); });
  }
  CHECK(observer.next_exit().code() == Errc::closed);
  check_mentions(observer.next_down(), "all sent");
}

TEST_CASE("an exit that an actor sends as it ends arrives") {
  const ActorNode node;
  const Remote remote(node, {});
  const Observer observer(node);
  observer.self->monitor(remote.actor());
  const auto last_word = [](caf::event_based_actor* self, const caf::actor& to) {
    self->attach_functor(
        [self, to] { self->send_exit(to, to_caf_error({Errc::refused, "follow me"})); });
  };
  spawn(node.context, last_word, remote.actor());
  check_mentions(observer.next_down(), "follow me");
}

TEST_CASE("a handle in a message that failed does not hold up the shutdown") {
  ActorNode node;
  const Remote remote(node, {{"max_actor_message", "1M"}});
  fails(node.ask(remote.actor(), spawn(node.context, servant, 0), std::string(2 * mib, 'x')),
        Errc::truncated);
  ok(std::move(node.context).shutdown());
}

}  // namespace ferry::testing
