#include "tests/services/flow.hpp"

namespace ferry::testing {
namespace {

using Count = std::shared_ptr<std::atomic<int>>;

/// Answers a number with a mebibyte.
caf::behavior generous(caf::event_based_actor* /*self*/, const Count& handled) {
  return {[handled, answer = pattern(mib).freeze()](std::int32_t) {
    ++*handled;
    return answer;
  }};
}

caf::behavior front_desk(caf::event_based_actor* self, const caf::actor& helper) {
  return {[self, helper](std::int32_t number) { return self->delegate(helper, number); }};
}

/// Answers a number with the same, and never a string.
caf::behavior forgetful(caf::event_based_actor* /*self*/, int /*unused*/) {
  return {[](std::int32_t number) { return number; },
          [](const std::string&) { return caf::delegated<std::int32_t>(); }};
}

/// Given an actor and a count, makes so many requests that time out, and answers when they have.
/// Given an actor alone, makes one that has no timeout, and answers with how that ends.
caf::behavior impatient(caf::event_based_actor* self, int /*unused*/) {
  const auto ask = [self](const caf::actor& other, std::int32_t count, auto timeout) {
    const auto done = std::make_shared<caf::response_promise>(self->make_response_promise());
    const auto left = std::make_shared<std::int32_t>(count);
    for (std::int32_t number = 0; number < count; ++number) {
      self->request(other, timeout, "never")
          .then([](std::int32_t) {},
                [done, left](caf::error& error) {
                  if (--*left == 0) done->deliver(error);
                });
    }
    return caf::delegated<std::int32_t>();
  };
  return {[ask](const caf::actor& other, std::int32_t count) { return ask(other, count, 1ms); },
          [ask](const caf::actor& other) { return ask(other, 1, caf::infinite); }};
}

/// Answers nobody until so many have asked.
caf::behavior gatherer(caf::event_based_actor* self, std::size_t parties) {
  return {[self, parties, held = std::make_shared<std::vector<caf::response_promise>>()](int) {
    held->push_back(self->make_response_promise());
    if (held->size() < parties) return;
    for (caf::response_promise& promise : std::exchange(*held, {})) promise.deliver(0);
  }};
}

/// Skips numbers until it is sent a string.
caf::behavior stasher(caf::event_based_actor* self, int /*unused*/) {
  self->set_default_handler(caf::skip);
  return {[self](const std::string&) { self->become([](std::int32_t number) { return number; }); }};
}

/// Handles nothing else until `other` has answered the same number.
caf::behavior caller_back(caf::event_based_actor* self, const caf::actor& other) {
  return {[self, other](std::int32_t number) {
    auto promise = self->make_response_promise();
    self->request(other, caf::infinite, number).await([promise](std::int32_t echo) mutable {
      promise.deliver(echo);
    });
  }};
}

/// Answers numbers with 100 KiB. Given another actor, asks that 300 times and then answers.
caf::behavior both_ways(caf::event_based_actor* self, int /*unused*/) {
  return {
      [ballast = pattern(100 * kib).freeze()](std::int32_t, const Bytes&) { return ballast; },
      [self, load = pattern(8 * kib).freeze()](const caf::actor& other) {
        auto done = self->make_response_promise();
        const auto left = std::make_shared<int>(300);
        for (int count = *left; count > 0; --count) {
          self->request(other, caf::infinite, count, load).then([done, left](const Bytes&) mutable {
            if (--*left == 0) done.deliver(0);
          });
        }
      }};
}

std::vector<Future<void>> ask_often(const ActorNode& node, const caf::actor& actor, int count) {
  std::vector<Future<void>> answers;
  answers.reserve(static_cast<std::size_t>(count));
  for (std::int32_t number = 0; number < count; ++number)
    answers.push_back(node.ask(actor, number));
  return answers;
}

void await_all(std::vector<Future<void>> answers) {
  for (Future<void>& answer : answers) ok(std::move(answer).timeout(60s));
}

}  // namespace

TEST_CASE("requests that have timed out take no memory, and one that has not is still failed") {
  Linked nodes(Options{{"log_level", "error"}});
  const caf::actor silent = nodes.remote(ok(spawn(nodes.server.worker, forgetful, 0)));
  const caf::actor asker = ok(spawn(nodes.client.worker, impatient, 0));
  auto patient = nodes.client.ask(asker, silent);
  std::size_t before = 0;
  for (int round = 0; round < 150; ++round) {
    fails(nodes.client.ask(asker, silent, 200), Errc::timed_out);
    if (round % 10 == 9) ok(nodes.client.ask(silent, 1));
    if (round == 19) before = heap_in_use();
  }
  CHECK(heap_in_use() < before + mib);
  std::move(nodes.to_client).abort();
  fails(std::move(patient).timeout(60s), Errc::peer_lost);
}

TEST_CASE("requests that have timed out do not keep their connection open") {
  const ActorNode server;
  const ActorNode client;
  ok(publish(server.context, "silent", spawn(server.context, forgetful, 0)));
  const caf::actor asker = ok(spawn(client.worker, impatient, 0));
  const auto ended = std::make_shared<std::promise<void>>();
  {
    const Endpoint peer = ok(client.worker.connect(ok(server.worker.address())));
    peer.on_close([ended](const Error&) { ended->set_value(); });
    fails(client.ask(asker, ok(lookup(peer, "silent")), 3), Errc::timed_out);
  }
  CHECK(ended->get_future().wait_for(60s) == std::future_status::ready);
}

TEST_CASE("a client that takes no answers has no more of its requests delivered") {
  const Linked nodes({{"send_queue_bytes", "8M"}, {"transports", "tcp"}});
  const auto handled = std::make_shared<std::atomic<int>>(0);
  const caf::actor pinned = ok(spawn(nodes.server.worker, generous, handled));
  for (const caf::actor& served : {pinned, spawn(nodes.server.context, generous, handled),
                                   ok(spawn(nodes.server.worker, front_desk, pinned))}) {
    const caf::actor actor = nodes.remote(served);
    *handled = 0;
    ok(nodes.client.worker.set_transport_enabled("tcp", Direction::receive, false));
    auto answers = ask_often(nodes.client, actor, 100);
    fails(std::move(answers.front()).timeout(300ms), Errc::timed_out);
    CHECK(*handled < 60);
    ok(nodes.client.worker.set_transport_enabled("tcp", Direction::receive, true));
    answers.erase(answers.begin());
    await_all(std::move(answers));
  }
}

TEST_CASE("an actor that takes no answers stops no other client of the same actor") {
  const Linked nodes({{"send_queue_bytes", "2M"}, {"receive_budget", "2M"}});
  const auto handled = std::make_shared<std::atomic<int>>(0);
  const caf::actor actor = nodes.remote(spawn(nodes.server.context, generous, handled));
  const Observer stuck(nodes.client);
  for (std::int32_t number = 0; number < 100; ++number)
    static_cast<void>(stuck.self->request(actor, caf::infinite, number));
  await_all(ask_often(nodes.client, actor, 20));
  CHECK(*handled < 60);
  ok(nodes.to_server.flush());
}

TEST_CASE("requests are not kept from an actor that needs more of them to answer any") {
  const Linked nodes;
  SUBCASE("it holds promises") {
    const caf::actor actor = nodes.remote(spawn(nodes.server.context, gatherer, std::size_t{1000}));
    await_all(ask_often(nodes.client, actor, 1000));
  }
  SUBCASE("it skips them") {
    const caf::actor actor = nodes.remote(ok(spawn(nodes.server.worker, stasher, 0)));
    auto answers = ask_often(nodes.client, actor, 1000);
    ok(nodes.client.ask(actor, "go").timeout(60s));
    await_all(std::move(answers));
  }
  SUBCASE("it calls back") {
    ok(publish(nodes.client.context, "echo", spawn(nodes.client.context, forgetful, 0)));
    const caf::actor back = ok(lookup(nodes.to_client, "echo"));
    await_all(
        ask_often(nodes.client, nodes.remote(spawn(nodes.server.context, caller_back, back)), 500));
  }
}

TEST_CASE("two actors that flood each other with requests both finish") {
  const Linked nodes({{"send_queue_bytes", "4M"}, {"receive_budget", "256K"}});
  const caf::actor here = ok(spawn(nodes.client.worker, both_ways, 0));
  const caf::actor there = nodes.remote(ok(spawn(nodes.server.worker, both_ways, 0)));
  auto theirs = nodes.client.ask(there, here);
  ok(nodes.client.ask(here, there).timeout(60s));
  ok(std::move(theirs).timeout(60s));
}

}  // namespace ferry::testing
