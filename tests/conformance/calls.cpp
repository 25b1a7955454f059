#include <csignal>
#include <future>

#include "tests/support/pair.hpp"

namespace ferry::testing {
namespace {

/// Registers a handler of each kind, then serves until the connection ends.
void serve(Side& side) {
  const Worker& worker = side.worker;
  worker.on_am("echo", [](ActiveMessage message) { return std::move(message.data); });
  worker.on_am("header",
               [](ActiveMessage&& message) { return std::move(message.header).freeze(); });
  worker.on_am("slow", [](ActiveMessage message) -> Task<Result<Buffer>> {
    FERRY_CO_TRY(co_await message.sender.recv("go on"));
    co_return std::move(message.data);
  });
  worker.on_am("error", [](const ActiveMessage&) -> Result<Buffer> {
    return Error(Errc::unauthorized, "not\nyou");
  });
  worker.on_am("throws", [](const ActiveMessage&) { throw std::runtime_error("broken"); });
  worker.on_am("task throws", [](ActiveMessage) -> Task<void> {
    throw std::runtime_error("broken later");
    co_return;
  });
  worker.on_am("silent", [](const ActiveMessage&) {});
  worker.on_am_probe("picky", [](ActiveProbe probe) -> Task<Result<Buffer>> {
    if (probe.header().text() != "take") {
      if (probe.header().text() == "reject") std::move(probe).reject("too big for me");
      co_return Buffer();
    }
    FERRY_CO_TRY(Buffer target, Buffer::allocate(probe.size() + 10));
    const std::byte* place = target.bytes().data();
    FERRY_CO_TRY(ActiveMessage message, co_await std::move(probe).recv(std::move(target)));
    CHECK(message.data.bytes().data() == place);
    co_return std::move(message.data);
  });
  side.tell();
  idle(side);
}

struct Server : Pair {
  explicit Server(const Options& more = {}) : Pair(each_link(quiet(more)), serve) { hear(); }

  static Options quiet(Options more) {
    more.emplace_back("log_level", "error");
    return more;
  }
};

}  // namespace

TEST_CASE("a call gets its handler's reply at every size") {
  const Server server;
  for (const std::size_t size :
       {std::size_t{0}, std::size_t{1}, 16 * kib - 16, 16 * kib, 64 * kib, 5 * mib}) {
    const Buffer reply = ok(server.peer().call("echo", pattern(size, size)));
    CHECK(has_pattern(reply.bytes(), size, size));
  }
  const Buffer header = pattern(max_header_size);
  for (const std::size_t size : {std::size_t{0}, mib}) {
    const Buffer reply =
        ok(server.peer().call("header", pattern(size), {.header = header.bytes()}));
    CHECK(has_pattern(reply.bytes(), max_header_size));
  }
}

TEST_CASE("a header past the limit is refused at once and gives the buffer back") {
  const Pair pair(each_link(), idle);
  const std::string header(max_header_size + 1, 'h');
  const auto error =
      fails(pair.peer().am_send(1, Buffer::copy_of("kept"), header), Errc::invalid_argument);
  check_mentions(error, "at most 4096");
  CHECK(error.buffer.text() == "kept");
  fails(pair.peer().am_send_copy(1, "", header), Errc::invalid_argument);
  fails(pair.peer().call(1, Buffer::copy_of(""), {.header = header}), Errc::invalid_argument);
}

TEST_CASE("a call that goes wrong fails alone and says why") {
  const Server server;
  const Endpoint& peer = server.peer();
  for (const std::size_t size : {std::size_t{3}, mib}) {
    check_mentions(fails(peer.call(404, pattern(size)), Errc::not_found), "no handler for id 404");
    check_mentions(fails(peer.call("error", pattern(size)), Errc::unauthorized), "not\\x0ayou");
    check_mentions(fails(peer.call("throws", pattern(size)), Errc::exception), "broken");
    check_mentions(fails(peer.call("task throws", pattern(size)), Errc::exception), "broken later");
    check_mentions(fails(peer.call("silent", pattern(size)), Errc::refused), "did not reply");
  }
  CHECK(ok(peer.call("echo", Buffer::copy_of("on"))).size() == 2);
  ok(peer.flush());
}

TEST_CASE("a call ends at its deadline and its late reply is discarded") {
  Server server(Options{{"call_timeout", "20ms"}});
  const Endpoint& peer = server.peer();
  check_mentions(fails(peer.call("slow", Buffer::copy_of("1")), Errc::timed_out),
                 "no reply within 20 ms");
  fails(peer.call("slow", Buffer::copy_of("2"), {.timeout = 1h}).timeout(1ms), Errc::timed_out);
  peer.call("slow", Buffer::copy_of("3")).detach();
  auto patient = peer.call("slow", pattern(mib), {.timeout = 1min});
  for (int count = 0; count < 4; ++count) ok(peer.send_copy("go on", ""));
  CHECK(ok(patient.wait()).size() == mib);
  fails(peer.am_recv(any_tag).timeout(0s), Errc::timed_out);
  ok(server.take_peer().close());
  server.finish();
}

TEST_CASE("a call fails when its peer dies") {
  const Server server;
  auto call = server.peer().call("slow", Buffer::copy_of(""));
  ok(server.peer().flush());
  server.process().signal(SIGKILL);
  fails(call.wait(), Errc::peer_lost);
  fails(server.peer().call("echo", Buffer::copy_of("")), Errc::peer_lost);
}

TEST_CASE("a handler sees the header first and fetches or rejects") {
  Server server;
  const Endpoint& peer = server.peer();
  for (const std::size_t size : {std::size_t{9}, 3 * mib}) {
    const Buffer reply = ok(peer.call("picky", pattern(size), {.header = "take"}));
    CHECK(has_pattern(reply.bytes(), size));
    check_mentions(fails(peer.call("picky", pattern(size), {.header = "reject"}), Errc::refused),
                   "too big for me");
  }
  auto rejected = peer.am_send("picky", pattern(mib), "reject");
  auto dropped = peer.am_send("picky", pattern(mib), "ignore");
  ok(peer.flush());
  const auto error = fails(rejected.wait(), Errc::refused);
  check_mentions(error, "too big for me");
  CHECK(has_pattern(error.buffer.bytes(), mib));
  check_mentions(fails(dropped.wait(), Errc::refused), "did not take it");
  peer.am_send("picky", pattern(mib), "reject").detach();
  check_mentions(fails(server.take_peer().close(), Errc::closed), "1 message");
}

TEST_CASE("a call can be answered later from another thread and only once") {
  std::promise<ActiveMessage> handed;
  Pair pair(each_link(), [](Side& side) {
    side.hear();
    CHECK(ok(side.peer().call(1, Buffer::copy_of(""))).size() == 2 * mib);
  });
  pair.worker.on_am(1, [&handed](ActiveMessage message) { handed.set_value(std::move(message)); });
  pair.tell();
  const ActiveMessage message = handed.get_future().get();
  ok(message.reply(pattern(2 * mib)));
  check_mentions(fails(message.fail({Errc::refused, "no"}), Errc::invalid_argument),
                 "answered already");
  pair.finish();
}

TEST_CASE("slow handlers hold their sender back") {
  const Server server({{"handler_concurrency", "4"}, {"receive_budget", "256K"}});
  const Endpoint& peer = server.peer();
  constexpr int count = 40;
  for (int index = 0; index < count; ++index) peer.am_send("slow", pattern(100 * kib)).detach();
  fails(peer.flush().timeout(100ms), Errc::timed_out);
  for (int index = 0; index < count; ++index) peer.send_copy("go on", "").detach();
  ok(peer.flush());
}

TEST_CASE("a handler that throws is logged and the next message is handled") {
  const Outcome outcome = run(command_for([](const std::vector<std::string>&) {
    const Node node;
    const Loopback ends(node.worker);
    node.worker.on_am(5, [](ActiveMessage message) {
      if (message.data.empty()) throw std::runtime_error("nothing in it");
      return std::move(message.data);
    });
    ok(ends.client.am_send_copy(5, ""));
    CHECK(ok(ends.client.call(5, Buffer::copy_of("next"))).size() == 4);
  }));
  CHECK(outcome.status == 0);
  check_mentions(outcome.output, "with id 5 failed: the handler threw: nothing in it");
}

TEST_CASE("calls end by their own deadlines and replies, in any order") {
  const Server server;
  const Endpoint& peer = server.peer();
  ok(server.worker.spawn([&peer]() -> Task<void> {
    const auto slow = [&peer](const char* text, Duration limit) {
      return peer.call("slow", Buffer::copy_of(text), {.timeout = limit});
    };
    auto soon = slow("soon", 20ms);
    auto patient = slow("patient", 1h);
    auto sooner = slow("sooner", 10ms);
    auto dropped = slow("dropped", 1h);
    std::vector<Future<Buffer>> quick;
    quick.reserve(100);
    for (std::size_t size = 0; size < 100; ++size)
      quick.push_back(peer.call("echo", pattern(size)));
    dropped = {};
    for (std::size_t size = 0; size < 100; ++size) {
      const Buffer reply = ok(co_await quick[size]);
      CHECK(has_pattern(reply.bytes(), size));
    }
    fails(co_await sooner, Errc::timed_out);
    fails(co_await soon, Errc::timed_out);
    CHECK_FALSE(patient.ready());
    for (int handlers = 0; handlers < 4; ++handlers) ok(co_await peer.send_copy("go on", ""));
    CHECK(text_of(ok(co_await patient)) == "patient");
  }));
}

TEST_CASE("calls whose replies arrive together end in that order") {
  const Node node(each_link(), true);
  std::vector<ActiveMessage> held;
  node.worker.on_am("hold", [&held](ActiveMessage message) { held.push_back(std::move(message)); });
  const Loopback loopback(node.worker);
  std::vector<std::size_t> ended;
  std::vector<Future<void>> calls;
  // The large request has to wait for its receiver, and the small ones leave at once.
  const std::vector<std::size_t> sizes{100 * kib, 1, 2};
  calls.reserve(sizes.size());
  for (const std::size_t size : sizes) {
    calls.push_back(
        loopback.client.call("hold", pattern(size)).then([&ended, size](const Result<Buffer>&) {
          ended.push_back(size);
        }));
  }
  while (held.size() < sizes.size()) ok(node.worker.progress());
  ok(node.worker.spawn([&held]() -> Task<void> {
    for (const ActiveMessage& message : held) ok(co_await message.reply(Bytes()));
  }));
  ok(when_all(std::move(calls)));
  CHECK(ended == sizes);
}

TEST_CASE("the connection stays open for a call on a dropped handle, and closes after it") {
  Node node(each_link(), true);
  std::optional<ActiveMessage> held;
  node.worker.on_am("hold", [&held](ActiveMessage message) { held = std::move(message); });
  Loopback loopback(node.worker);
  auto reply = Endpoint(std::move(loopback.client)).call("hold", Bytes());
  auto ending = loopback.server.recv("nothing");
  while (!held) ok(node.worker.progress());
  ok(loopback.server.flush());
  CHECK_FALSE(ending.ready());
  ok(held.value().reply(Buffer::copy_of("late")));
  CHECK(text_of(ok(std::move(reply))) == "late");
  fails(std::move(ending), Errc::peer_closed);
}

TEST_CASE("a handler that drops the last handle still sends its reply") {
  Node node(each_link(), true);
  Loopback loopback(node.worker);
  node.worker.on_am("last", [&loopback](ActiveMessage message) {
    const Endpoint dropped = std::move(loopback.server);
    return std::move(message.data);
  });
  CHECK(text_of(ok(loopback.client.call("last", Buffer::copy_of("bye")))) == "bye");
}

}  // namespace ferry::testing
