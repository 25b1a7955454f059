#include <unistd.h>

#include <csignal>
#include <future>
#include <iostream>

#include "tests/support/pair.hpp"

namespace ferry::testing {
namespace {

std::size_t varied_size(std::uint64_t index) {
  return index % 10 == 0 ? 200 * kib : index % 3 * 700;
}

/// An emulated adapter on a busy machine needs more than the default to deliver all of those.
Options each_patient_link() { return each_link({{"close_timeout", "60s"}}); }

void send_unawaited(const Endpoint& peer) {
  for (std::uint64_t index = 0; index < 1000; ++index)
    peer.send(1, pattern(varied_size(index), index)).detach();
}

void check_all_arrived(const Endpoint& peer) {
  for (std::uint64_t index = 0; index < 1000; ++index)
    REQUIRE(has_pattern(ok(peer.recv(1)), varied_size(index), index));
}

/// Counts the calls of a close callback.
struct CloseWatch {
  explicit CloseWatch(const Endpoint& endpoint) {
    endpoint.on_close([this](const Error& reason) {
      if (++calls == 1) first.set_value(reason);
    });
  }

  std::atomic<int> calls = 0;
  std::promise<Error> first;
};

}  // namespace

TEST_CASE("close delivers unawaited sends to a peer that receives only afterwards") {
  Pair pair(each_patient_link(), [](Side& side) {
    side.hear();
    send_unawaited(side.peer());
    ok(side.take_peer().close());
    ::_exit(0);
  });
  ok(pair.peer().send(2, pattern(mib)));
  pair.tell();
  pair.finish();
  CHECK(pair.await_ending().code() == Errc::peer_closed);
  check_all_arrived(pair.peer());
  const auto refused = fails(pair.peer().send(1, Buffer::copy_of("late")), Errc::peer_closed);
  CHECK(refused.buffer.text() == "late");
  ok(pair.take_peer().close());
}

TEST_CASE("dropping the last handle and ending the context both close gracefully") {
  Pair pair(each_patient_link(), [](Side& side) { send_unawaited(side.peer()); });
  pair.add([](Side& side) {
    send_unawaited(side.take_peer());
    ::pause();
  });
  for (const Endpoint& peer : pair.endpoints) {
    check_all_arrived(peer);
    fails(peer.recv(any_tag), Errc::peer_closed);
  }
  pair.processes.back()->kill();
}

TEST_CASE("both sides closing at once deliver everything") {
  // A send that follows the peer's close is refused, so both queue all before anything is read.
  Pair pair(each_patient_link(), [](Side& side) {
    side.hear();
    send_unawaited(side.peer());
    auto closing = side.peer().clone().close();
    std::cout << "closing" << '\n' << std::flush;
    ok(closing.wait());
    check_all_arrived(side.peer());
  });
  const std::string link = pair.peer().transport();
  ok(pair.worker.set_transport_enabled(link, Direction::receive, false));
  pair.tell();
  REQUIRE(pair.process().read_line() == "closing");
  send_unawaited(pair.peer());
  auto closing = pair.peer().clone().close();
  ok(pair.worker.set_transport_enabled(link, Direction::receive, true));
  ok(closing.wait());
  check_all_arrived(pair.peer());
  pair.finish();
}

TEST_CASE("close ends pending receives on both sides and each callback fires once") {
  Pair pair(each_link(), [](Side& side) {
    CloseWatch watch(side.peer());
    side.tell();
    fails(side.peer().recv(1), Errc::peer_closed);
    CHECK(watch.first.get_future().get().code() == Errc::peer_closed);
  });
  CloseWatch watch(pair.peer());
  auto receiving = pair.peer().recv(1);
  pair.hear();
  ok(pair.peer().clone().close());
  fails(receiving.wait(), Errc::closed);
  fails(pair.peer().flush(), Errc::closed);
  fails(pair.peer().writable(), Errc::closed);
  CHECK_FALSE(pair.peer().is_open());
  CHECK(CloseWatch(pair.peer()).first.get_future().get().code() == Errc::closed);
  pair.peer().clone().abort();
  ok(pair.take_peer().close());
  ok(std::move(pair.worker).close());
  CHECK(watch.calls == 1);
  pair.finish();
}

TEST_CASE("close fails at its deadline with the count that is not confirmed") {
  Pair pair(each_link({{"close_timeout", "100ms"}}), idle);
  ok(pair.peer().send_copy(1, "confirmed"));
  ok(pair.peer().flush());
  pair.process().signal(SIGSTOP);
  ok(pair.peer().send_copy(1, "small"));
  auto large = pair.peer().send(1, pattern(mib));
  check_mentions(fails(pair.take_peer().close(), Errc::timed_out), "2 messages");
  const auto error = fails(large.wait(), Errc::closed);
  CHECK(has_pattern(error.buffer.bytes(), mib));
}

TEST_CASE("close counts a dropped send that failed") {
  Pair pair(each_link({{"send_queue_length", "1"}, {"log_level", "error"}}), idle);
  auto blocker = pair.peer().send_sync(1, Buffer());
  pair.peer().send_sync(2, Buffer()).detach();
  blocker.cancel();
  fails(blocker.wait(), Errc::cancelled);
  check_mentions(fails(pair.take_peer().close(), Errc::closed), "1 message ");
}

TEST_CASE("abort is immediate and the peer never sees what was taken back") {
  Pair pair(each_link(), [](Side& side) {
    auto receiving = side.peer().recv(2);
    side.tell();
    check_mentions(fails(receiving.wait(), Errc::peer_lost), "aborted");
    CHECK(text_of(ok(side.peer().recv(1))) == "arrived");
  });
  pair.hear();
  pair.process().signal(SIGSTOP);
  ok(pair.peer().send_copy(1, "arrived"));
  auto large = pair.peer().send(2, pattern(mib));
  auto receiving = pair.peer().recv(1);
  pair.take_peer().abort();
  fails(large.wait(), Errc::closed);
  fails(receiving.wait(), Errc::closed);
  pair.process().signal(SIGCONT);
  pair.finish();
}

TEST_CASE("a killed peer fails its endpoint's operations and no others") {
  // With no heartbeat to fall back on, only the socket can end these within the deadline.
  Pair pair(each_link({{"heartbeat_timeout", "1h"}}), [](Side& side) {
    ok(side.peer().send_copy(3, "last words"));
    side.peer().send_sync(4, pattern(8)).detach();
    side.tell();
    idle(side);
  });
  pair.add(echo);
  const Endpoint& peer = pair.peer();
  CloseWatch watch(peer);
  pair.hear();
  pair.process().signal(SIGSTOP);
  auto receiving = peer.recv_into(1, Buffer::copy_of("mine"));
  auto sending = peer.send(1, pattern(mib));
  auto flushing = peer.flush();
  auto probing = peer.probe(2);
  auto from_anyone = pair.worker.recv(1);
  auto matched = pair.worker.recv(4);
  ok(pair.worker.sleep(0s));
  pair.process().signal(SIGKILL);

  const RecvError lost = fails(receiving.wait(), Errc::peer_lost);
  check_mentions(lost, peer.peer_address());
  CHECK(lost.buffer.text() == "mine");
  const auto unsent = fails(sending.wait(), Errc::peer_lost);
  CHECK(has_pattern(unsent.buffer.bytes(), mib));
  fails(flushing.wait(), Errc::peer_lost);
  fails(probing.wait(), Errc::peer_lost);
  fails(matched.wait(), Errc::peer_lost);
  CHECK(watch.first.get_future().get().code() == Errc::peer_lost);
  CHECK(text_of(ok(peer.recv(3))) == "last words");
  fails(peer.send_copy(1, ""), Errc::peer_lost);
  check_mentions(fails(peer.clone().close(), Errc::peer_lost), "1 message ");

  ok(pair.endpoints[1].send_copy(1, "alive"));
  CHECK(ok(from_anyone.wait()).sender == pair.endpoints[1]);
  CHECK(watch.calls == 1);
}

TEST_CASE("a frozen peer is lost after the heartbeat timeout whichever side dialled") {
  const Options options = each_link({{"heartbeat_timeout", "1s"}});
  Pair pair(options, [](Side& side) {
    const Listener listener = ok(side.worker.listen("127.0.0.1:0"));
    ok(side.peer().send_copy("address", listener.address()));
    const Endpoint accepted = ok(listener.accept());
    fails(accepted.recv(1), Errc::peer_lost);
  });
  const Node other(options);
  const Endpoint dialled = ok(other.worker.connect(text_of(ok(pair.peer().recv("address")))));
  const auto start = std::chrono::steady_clock::now();
  pair.process().signal(SIGSTOP);
  check_mentions(fails(pair.peer().recv(1), Errc::peer_lost), "no heartbeat for 1 s");
  fails(dialled.recv(1), Errc::peer_lost);
  CHECK(std::chrono::steady_clock::now() - start >= 500ms);
  pair.process().signal(SIGCONT);
  pair.finish();
}

TEST_CASE("neither an undriven worker nor a busy one is taken for dead") {
  const Options options = each_link({{"heartbeat_timeout", "1s"}});
  const Script undriven = [](Side& side) {
    ::usleep(2'000'000);
    side.tell();
  };
  Pair pair(options, undriven, Pair::Remote::local);
  pair.add([](Side& side) {
    side.worker.post([] { ::usleep(2'000'000); });
    ok(side.worker.sleep(1ms));
    side.tell();
  });
  pair.hear();
  pair.take_peer();
  pair.hear();
  pair.finish();
}

TEST_CASE("a close counts the sends that were dropped just before it on a lost connection") {
  const Node node(each_link({{"log_level", "off"}}));
  Loopback ends(node.worker);
  std::move(ends.server).abort();
  fails(ends.client.recv(1), Errc::peer_lost);
  const auto send_and_close = [&]() -> Task<Result<void>> {
    FERRY_CO_TRY(co_await node.worker.sleep(1ms));
    for (int count = 0; count < 3; ++count) ends.client.send_copy(1, "too late").detach();
    co_return co_await std::move(ends.client).close();
  };
  check_mentions(fails(node.worker.spawn(send_and_close), Errc::closed), "3 messages");
}

}  // namespace ferry::testing
