// Messages that come faster than one a turn. Their sender gathers them, and their receiver takes
// them straight from the link.

#include <thread>

#include "tests/support/pair.hpp"

namespace ferry::testing {
namespace {

constexpr std::uint64_t burst_length = 3000;

/// Most fit in a batch, some need a frame of their own, and a few are announced.
std::size_t size_in_burst(std::uint64_t number) {
  return number % 1000 == 999 ? 100 * kib : number % 50 == 49 ? 3 * kib : 8 + number % 40;
}

Task<void> send_burst(Endpoint peer) {
  for (std::uint64_t number = 0; number < burst_length; ++number)
    ok(co_await peer.send(number, pattern(size_in_burst(number), number)));
}

void burst(Side& side) {
  ok(side.worker.spawn(send_burst, side.peer().clone()));
  idle(side);
}

void check_numbered(Tag tag, std::span<const std::byte> bytes, std::uint64_t number) {
  REQUIRE(tag == Tag(number));
  REQUIRE(has_pattern(bytes, size_in_burst(number), number));
}

/// Receives message `number` in one of the ways that there are.
Task<void> receive_numbered(const Endpoint& peer, std::uint64_t number, std::uint64_t way) {
  if (way == 0) {
    const Message message = ok(co_await peer.recv(any_tag));
    check_numbered(message.tag, message.data.bytes(), number);
  } else if (way == 1) {
    const Filled filled = ok(co_await peer.recv_into(any_tag, ok(Buffer::allocate(100 * kib))));
    check_numbered(filled.tag, filled.buffer.bytes().first(filled.size), number);
  } else if (way == 2) {
    const Filled filled =
        ok(co_await peer.recv_exact(number, ok(Buffer::allocate(size_in_burst(number)))));
    check_numbered(filled.tag, filled.buffer.bytes(), number);
  } else {
    const auto message = ok(co_await peer.worker().recv(any_tag));
    CHECK(message.sender == peer);
    check_numbered(message.tag, message.data.bytes(), number);
  }
}

std::uint64_t number_in(const Message& message) { return ok(message.data.as<std::uint64_t>()); }

/// Two local workers, so that a test decides when each runs. `send` leaves messages in the link.
struct Stepped : Node {
  explicit Stepped(const Options& options)
      : Node(options, true),
        sending(ok(context.local_worker())),
        listener(ok(worker.listen("127.0.0.1:0"))),
        sender(ok(sending.connect(listener.address()))),
        receiver(ok(listener.accept())) {}

  /// Sends the numbers under tag 1 in one turn, and lets the receiver take only the first.
  void send(std::uint64_t count) {
    auto first = receiver.recv(1);
    sending.post([this, count] {
      for (std::uint64_t number = 0; number < count; ++number)
        sender.send_value(1, number).detach();
    });
    while (ok(sending.progress()) > 0) {
    }
    // An adapter finishes its sends only while their worker runs.
    while (!first.ready()) {
      ok(worker.progress());
      ok(sending.progress());
    }
    CHECK(number_in(ok(std::move(first))) == 0);
  }

  [[nodiscard]] std::uint64_t next() const { return ok(receiver.recv_value<std::uint64_t>(1)); }

  Worker sending;
  Listener listener;
  Endpoint sender;
  Endpoint receiver;
};

}  // namespace

TEST_CASE("every kind of receive gets a burst in order") {
  const Pair pair(each_link(), burst);
  ok(pair.worker.spawn([&pair]() -> Task<void> {
    for (std::uint64_t number = 0; number < burst_length; ++number)
      co_await receive_numbered(pair.peer(), number, number / 7 % 4);
  }));
  const Counters counters = ok(pair.peer().describe()).counters;
  CHECK(counters.messages_received == burst_length);
  CHECK(counters.unclaimed_bytes == 0);
}

TEST_CASE("a receive takes a message that is in the link without a turn or the mailbox") {
  for (const char* link : {"shm", "tcp"}) {
    Stepped nodes(Options{{"transports", link}});
    nodes.send(20);
    for (std::uint64_t number = 1; number < 20; ++number) {
      auto next = nodes.receiver.recv(1);
      REQUIRE(next.ready());
      CHECK(number_in(ok(std::move(next))) == number);
      CHECK(ok(nodes.receiver.describe()).counters.unclaimed_messages == 0);
    }
  }
}

TEST_CASE("a message that was taken from the link goes back to its place if nobody looks at it") {
  Stepped nodes(each_link());
  nodes.send(8);
  auto first = nodes.receiver.recv(1);
  auto second = nodes.receiver.recv_into(1, ok(Buffer::allocate(100)));
  auto third = nodes.receiver.recv_value<std::uint64_t>(1);
  auto fourth = nodes.receiver.recv(1);
  std::thread([&] { first = {}; }).join();
  std::move(fourth).detach();
  second = {};
  third = {};
  fails(nodes.receiver.recv_value<std::uint32_t>(1), Errc::truncated);
  for (std::uint64_t number = 1; number < 8; ++number) CHECK(nodes.next() == number);
}

TEST_CASE("a future that holds its message works like any other") {
  Stepped nodes(each_link());
  nodes.send(6);
  auto cancelled = nodes.receiver.recv(1).timeout(1min);
  auto continued = nodes.receiver.recv(1);
  auto joined = when_all(nodes.receiver.recv(1), nodes.sender.send_copy(2, "sent at once"));
  auto kept = nodes.receiver.recv(1);
  auto dropped = nodes.receiver.recv(1);
  CHECK(ok(std::move(continued).then(
            [](Result<Message> message) { return number_in(*message); })) == 2);
  CHECK(number_in(ok(std::get<0>(ok(std::move(joined))))) == 3);
  cancelled.cancel();
  CHECK(number_in(ok(std::move(cancelled))) == 1);
  while (!dropped.ready()) ok(nodes.worker.progress());
  ok(std::move(nodes.worker).close());
  CHECK(number_in(ok(std::move(kept))) == 4);
}

TEST_CASE("a receive takes nothing from the link that belongs to an earlier one") {
  Stepped nodes(each_link());
  nodes.send(4);
  auto earlier = nodes.worker.recv(any_tag);
  auto later = nodes.receiver.recv(1);
  CHECK(number_in(ok(std::move(later))) == 2);
  CHECK(number_in(ok(std::move(earlier))) == 1);
  fails(nodes.receiver.recv_exact(1, ok(Buffer::allocate(9))), Errc::too_short);
}

TEST_CASE("a paused link gives a receive nothing") {
  for (const char* link : {"shm", "tcp"}) {
    Stepped nodes(Options{{"transports", link}});
    nodes.send(3);
    ok(nodes.worker.set_transport_enabled(link, Direction::receive, false));
    fails(nodes.receiver.recv(1).timeout(1ms), Errc::timed_out);
    ok(nodes.worker.set_transport_enabled(link, Direction::receive, true));
    CHECK(nodes.next() == 1);
  }
}

// In these two, the sleep stands for slow work, and the wait hangs if a message is held back.
TEST_CASE("what a slow task sends is not gathered") {
  for (const char* link : {"shm", "tcp"}) {
    const Node node({{"transports", link}});
    const Worker other = ok(node.context.spawn_worker());
    const Listener listener = ok(other.listen("127.0.0.1:0"));
    const Endpoint peer = ok(node.worker.connect(listener.address()));
    const Endpoint accepted = ok(listener.accept());
    std::atomic<int> arrivals = 0;
    other.on_am(1, [&arrivals](const ActiveMessage&) { ++arrivals; });
    ok(peer.flush());
    ok(node.worker.spawn([&]() -> Task<void> {
      for (int count = 0; count < 5; ++count) {
        std::this_thread::sleep_for(1ms);
        ok(co_await peer.am_send_copy(1, "progress"));
        while (arrivals <= count) std::this_thread::yield();
      }
    }));
    ok(other.clone().close());
  }
}

TEST_CASE("gathered replies do not wait for all the slow handlers behind them") {
  const Node client(each_link());
  const Worker server = ok(client.context.spawn_worker());
  const Listener listener = ok(server.listen("127.0.0.1:0"));
  const Endpoint peer = ok(client.worker.connect(listener.address()));
  const Endpoint accepted = ok(listener.accept());
  std::atomic<int> replies = 0;
  server.on_am("quick", [](const ActiveMessage&) { return Bytes(); });
  server.on_am("slow", [](const ActiveMessage&) { std::this_thread::sleep_for(30ms); });
  server.on_am("last", [&replies](const ActiveMessage&) {
    while (replies < 6) std::this_thread::yield();
    return Bytes();
  });
  ok(client.worker.spawn([&]() -> Task<void> {
    for (int count = 0; count < 6; ++count)
      peer.call("quick", Bytes()).then([&replies](const Result<Buffer>&) { ++replies; }).detach();
    ok(co_await peer.am_send_copy("slow", ""));
    ok(co_await peer.call("last", Bytes()));
  }));
}

TEST_CASE("other traffic gets past a task that never runs out of messages") {
  const Pair pair(each_link(), [](Side& side) {
    bool stopped = false;
    side.worker.on_am("stop", [&stopped](ActiveMessage message) {
      stopped = true;
      return std::move(message.data);
    });
    ok(side.worker.spawn([&]() -> Task<void> {
      while (!stopped) ok(co_await side.peer().send_value(1, 1));
      ok(co_await side.peer().send_value(1, 0));
    }));
    idle(side);
  });
  // The handler is there once the first message has come.
  CHECK(ok(pair.peer().recv_value<int>(1)) == 1);
  auto reading = pair.worker.spawn([&pair]() -> Task<void> {
    while (ok(co_await pair.peer().recv_value<int>(1)) == 1) {
    }
  });
  ok(pair.worker.sleep(5ms));
  CHECK(text_of(ok(pair.peer().call("stop", Buffer::copy_of("now")))) == "now");
  ok(std::move(reading));
}

TEST_CASE("messages that are still in the link when the peer aborts stay receivable") {
  for (const char* link : {"shm", "tcp"}) {
    Stepped nodes(Options{{"transports", link}, {"log_level", "error"}});
    nodes.send(100);
    CHECK(nodes.next() == 1);
    std::move(nodes.sender).abort();
    fails(nodes.receiver.recv("nothing"), Errc::peer_lost);
    for (std::uint64_t number = 2; number < 100; ++number) CHECK(nodes.next() == number);
  }
}

}  // namespace ferry::testing
