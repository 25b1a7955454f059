#include <csignal>

#include "tests/support/pair.hpp"

namespace ferry::testing {
namespace {

const Options tiny_budget{
    {"receive_budget", "256K"}, {"send_queue_length", "400"}, {"log_level", "error"}};

/// Calls `send` until the peer's budget and the send queue are full, and returns how often.
template <class Send>
std::uint64_t fill(const Endpoint& peer, Send send) {
  for (std::uint64_t count = 0;;) {
    if (!peer.writable().timeout(200ms).wait()) return count;
    send(count++).detach();
  }
}

/// Every kind of traffic but tagged messages in channel 0, each waited for.
void use_other_lanes(Side& side, bool with_calls, bool with_stream) {
  const Endpoint& peer = side.peer();
  for (std::uint64_t round = 0; round < 20; ++round) {
    // No receive is posted for these before the step below.
    ok(peer.writable(Channel(7U)));
    ok(peer.send(Tag(round).in(Channel(7U)), pattern(4 * kib, round)));
    const Delivery delivery = with_calls ? Delivery::ordered : Delivery::high_priority;
    ok(peer.writable(delivery));
    const Buffer reply = ok(peer.call("echo", pattern(100 * kib, round), {.delivery = delivery}));
    CHECK(has_pattern(reply.bytes(), 100 * kib, round));
    if (with_stream) ok(peer.stream().write(pattern(kib, round)));
  }
  side.tell();
}

void serve_other_lanes(Pair& pair, bool with_stream) {
  pair.hear();
  for (std::uint64_t round = 0; round < 20; ++round) {
    CHECK(has_pattern(ok(pair.peer().recv(any_tag.in(Channel(7U)))), 4 * kib, round));
    if (!with_stream) continue;
    const Buffer part = ok(pair.peer().stream().read_exact(ok(Buffer::allocate(kib))));
    CHECK(has_pattern(part.bytes(), kib, round));
  }
}

void answer_echoes(Pair& pair) {
  pair.worker.on_am("echo", [](ActiveMessage call) { return std::move(call.data); });
  pair.tell();
}

}  // namespace

TEST_CASE("a channel that nobody reads stops no other lane, and loses nothing") {
  Pair pair(each_link(tiny_budget), [](Side& side) {
    side.hear();
    const std::uint64_t count = fill(side.peer(), [&side](std::uint64_t index) {
      return side.peer().send(1, pattern(index % 8 == 0 ? 70 * kib : 2 * kib, index));
    });
    use_other_lanes(side, true, true);
    fails(side.peer().writable(Channel()).timeout(1ms), Errc::timed_out);
    ok(side.peer().send_value(Tag(1).in(Channel(8U)), count));
    ok(side.peer().flush());
  });
  answer_echoes(pair);
  serve_other_lanes(pair, true);
  const auto count = ok(pair.peer().recv_value<std::uint64_t>(Tag(1).in(Channel(8U))));
  CHECK(count >= 400);
  for (std::uint64_t index = 0; index < count; ++index)
    REQUIRE(has_pattern(ok(pair.peer().recv(1)), index % 8 == 0 ? 70 * kib : 2 * kib, index));
  pair.finish();
}

TEST_CASE("an unread stream and unclaimed active messages stop no other lane") {
  Pair pair(each_link(tiny_budget), [](Side& side) {
    side.hear();
    fill(side.peer(), [&side](std::uint64_t index) {
      return index % 2 == 0 ? side.peer().stream().write(pattern(8 * kib))
                            : side.peer().am_send("no handler", pattern(8 * kib));
    });
    use_other_lanes(side, false, false);
    side.hear();
    side.take_peer().abort();
  });
  answer_echoes(pair);
  serve_other_lanes(pair, false);
  pair.tell();
  pair.finish();
}

TEST_CASE("hundreds of stuck channels stop no other") {
  const Node node(each_link({{"receive_budget", "256K"}, {"log_level", "error"}}));
  Loopback link(node.worker);
  const Bytes data = pattern(8 * kib).freeze();
  for (std::uint32_t channel = 1; channel <= 300; ++channel) {
    for (int count = 0; count < 40; ++count)
      link.client.send(Tag(1).in(Channel(channel)), data).detach();
  }
  for (std::uint64_t round = 0; round < 50; ++round) {
    auto sent = link.client.send(1, pattern(kib, round));
    CHECK(has_pattern(ok(link.server.recv(1)), kib, round));
    ok(sent.wait());
  }
  CHECK(ok(link.server.describe()).counters.unclaimed_bytes <= 3 * mib / 2);
  std::move(link.client).abort();
}

TEST_CASE("a barrier passes sends that wait for credit") {
  const Context context = ok(Context::create(config_with(each_link({{"receive_budget", "256K"}}))));
  const auto group = ok(Group::local(context, 2));
  for (std::uint64_t index = 0; index < 500; ++index)
    group[1].send(0, 1, pattern(8 * kib, index)).detach();
  auto other = group[1].barrier();
  ok(group[0].barrier());
  ok(other.wait());
  for (std::uint64_t index = 0; index < 500; ++index)
    REQUIRE(has_pattern(ok(group[0].recv(1, 1)), 8 * kib, index));
}

TEST_CASE("unordered and high-priority calls pass a payload that has not come") {
  Pair pair(each_link({{"cross_memory_attach", "off"}}), [](Side& side) {
    side.worker.on_am(
        1, [](const ActiveMessage& call) { return Bytes::copy_of(call.header.bytes()); });
    side.tell();
    idle(side);
  });
  pair.hear();
  const Endpoint& peer = pair.peer();
  const auto call = [&peer](std::size_t size, Delivery delivery) {
    return peer.call(1, pattern(size), {.delivery = delivery});
  };
  for (const Delivery first : {Delivery::ordered, Delivery::unordered}) {
    // All are on their way before the peer can ask for the first one's payload.
    pair.process().signal(SIGSTOP);
    std::vector<int> answered;
    const auto note = [&answered](Future<Buffer> reply, int which) {
      return std::move(reply).then([&answered, which](const Result<Buffer>& outcome) {
        answered.push_back(outcome ? which : -1);
      });
    };
    auto large = note(call(thinned(32 * mib, mib), first), 0);
    auto all =
        when_all(std::move(large), note(call(8, Delivery::ordered), 1),
                 note(call(8, Delivery::unordered), 2), note(call(8, Delivery::high_priority), 3));
    ok(peer.describe());
    pair.process().signal(SIGCONT);
    ok(all.wait());
    const auto place = [&answered](int which) {
      return std::ranges::find(answered, which) - answered.begin();
    };
    CHECK(place(-1) == 4);
    CHECK(place(2) < place(0));
    CHECK(place(3) < place(0));
    CHECK((place(1) > place(0)) == (first == Delivery::ordered));
  }
}

TEST_CASE("a discard takes a pattern's present and future messages, and no others") {
  const Node node(each_link({{"receive_budget", "256K"}}));
  const Loopback link(node.worker);
  const auto tokens = TagPattern::masked(0x100, 0xf00);
  auto earlier = link.server.recv(0x1ff);
  for (std::uint64_t index = 0; index < 2000; ++index)
    link.client.send(0x100 + index % 16, pattern(index % 100 == 0 ? 100 * kib : 8)).detach();
  check_mentions(fails(link.client.send(1, pattern(8)).timeout(300ms), Errc::timed_out),
                 "receive budget is full");

  auto discarding = link.server.discard(tokens);
  ok(link.client.send_sync(0x101, pattern(mib)));
  ok(link.client.send_copy(0x1ff, "for the earlier receive"));
  ok(link.client.send_copy(1, "another tag"));
  ok(link.client.flush());
  CHECK(text_of(ok(earlier.wait())) == "for the earlier receive");
  CHECK(text_of(ok(link.server.recv(any_tag))) == "another tag");
  discarding.cancel();
  CHECK(ok(discarding.wait()) == 2001);
  ok(link.client.send_copy(0x100, "kept again"));
  CHECK(text_of(ok(link.server.recv(tokens))) == "kept again");
}

TEST_CASE("the log says once which tags have filled a budget") {
  const auto stuck = [](const std::vector<std::string>& /*arguments*/) {
    const Node node({{"receive_budget", "256K"}});
    const Loopback link(node.worker);
    for (int count = 0; count < 300; ++count)
      link.client.send(count % 10 == 0 ? 5 : 77, pattern(kib)).detach();
    ok(node.worker.sleep(1min));
  };
  Process process(command_for(stuck), {.environment = {}, .capture_errors = true});
  const std::string line = process.read_line().value_or("");
  check_mentions(line, "receive budget is full");
  CHECK(line.find("for tag 77 (") < line.find("for tag 5 ("));
  check_mentions(line, "for tag 5 (");
  process.kill();
}

}  // namespace ferry::testing
