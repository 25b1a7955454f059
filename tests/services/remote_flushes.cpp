#include "tests/services/flow.hpp"

namespace ferry::testing {

TEST_CASE("what a flush confirmed reaches an actor that is behind, also after an abort") {
  Linked nodes(each_link());
  const Observer late(nodes.server);
  const caf::actor actor = nodes.remote(late.handle());
  send_numbered(actor, 500, 20 * kib);
  ok(nodes.to_server.flush());
  send_numbered(actor, 20, 200 * kib, 500);
  ok(nodes.client.worker.flush());
  std::move(nodes.to_server).abort();
  fails(nodes.to_client.recv("never"), Errc::peer_lost);
  receive_numbered(late, 520);
}

TEST_CASE("a flush past the budget waits for the actor and makes no room in the queue") {
  const Linked nodes({{"receive_budget", "1M"}, {"send_queue_bytes", "2M"}});
  const Observer late(nodes.server);
  const caf::actor actor = nodes.remote(late.handle());
  // A window of 4 MiB, and then the queue.
  for (std::int32_t number = 0; number < 4; ++number) {
    send_numbered(actor, 1, mib, number);
    ok(writable(actor));
  }
  fails(nodes.to_server.flush().timeout(20ms), Errc::timed_out);
  send_numbered(actor, 2, mib, 4);
  fails(nodes.to_server.flush().timeout(20ms), Errc::timed_out);
  fails(nodes.client.ask(actor, 0), Errc::queue_full);
  auto flushed = nodes.to_server.flush();
  receive_numbered(late, 6);
  ok(std::move(flushed).timeout(60s));
  ok(writable(actor).timeout(60s));
}

TEST_CASE("a message that the peer turns away fails its request, or else the next flush") {
  const Linked nodes({{"max_message_size", "64K"}, {"log_level", "off"}});
  const auto talker = [](caf::event_based_actor* /*self*/, std::size_t size) {
    return caf::behavior{[size](const std::string&) { return std::string(size, 'a'); }};
  };
  const caf::actor actor = nodes.remote(spawn(nodes.server.context, talker, mib));
  fails(nodes.client.ask(actor, std::string(mib, 'q')).timeout(60s), Errc::truncated);
  fails(nodes.client.ask(actor, "short").timeout(60s), Errc::truncated);
  ok(nodes.to_server.flush());
  caf::anon_send(actor, std::string(mib, 'm'));
  fails(nodes.to_server.flush(), Errc::truncated);
}

TEST_CASE("a close counts the messages that waited for an actor when the connection was lost") {
  Linked nodes(Options{{"log_level", "error"}});
  const Observer stuck(nodes.server);
  const caf::actor actor = nodes.remote(stuck.handle());
  send_numbered(actor, 4, mib);
  ok(nodes.to_server.flush());
  send_numbered(actor, 50, 10);
  ok(lookup(nodes.to_server, std::to_string(actor.id())));
  std::move(nodes.to_client).abort();
  fails(nodes.to_server.recv("never"), Errc::peer_lost);
  const Error failure = fails(std::move(nodes.to_server).close(), Errc::peer_lost);
  check_mentions(failure, "not confirmed");
  CHECK(failure.message().starts_with("50 messages"));
}

}  // namespace ferry::testing
