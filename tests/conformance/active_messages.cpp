#include <csignal>
#include <future>

#include "tests/support/pair.hpp"

namespace ferry::testing {
namespace {

std::size_t size_at(std::uint64_t index) { return index % 5 == 0 ? 300 * kib : index % 3 * 10; }

}  // namespace

TEST_CASE("handlers start in send order whatever the sizes and know the sender") {
  std::uint64_t next = 0;
  Pair pair(each_link(), [](Side& side) {
    for (std::uint64_t index = 0; index < 200; ++index) {
      side.peer()
          .am_send(index < 20 ? 0 : index % 2, pattern(size_at(index), index),
                   std::to_string(index))
          .detach();
      if (index != 19) continue;
      side.tell();
      side.hear();
    }
    CHECK(text_of(ok(side.peer().am_recv("done")).data) == "all in order");
  });
  pair.hear();
  const auto check = [&next, id = pair.peer().id()](const ActiveMessage& message) {
    CHECK(message.header.text() == std::to_string(next));
    CHECK(has_pattern(message.data.bytes(), size_at(next), next));
    CHECK((message.sender.id() == id && !message.is_call()));
    if (++next == 200) message.sender.am_send_copy("done", "all in order").detach();
  };
  pair.worker.on_am(0, check);
  pair.worker.on_am(1, check);
  pair.tell();
  pair.finish();
}

TEST_CASE("messages without a handler wait for am_recv and am_probe apart from tags") {
  const Pair pair(each_link(), [](Side& side) {
    side.hear();
    ok(side.peer().am_send(1, pattern(mib), "large"));
    ok(side.peer().am_send_copy("name", "small", "second"));
    ok(side.peer().flush());
    side.tell();
    idle(side);
  });
  pair.worker.on_am(1, [](const ActiveMessage&) { FAIL_CHECK("the handler was removed"); });
  pair.worker.remove_am_handler(1);
  pair.tell();
  pair.hear();
  fails(pair.peer().recv(any_tag).timeout(0s), Errc::timed_out);
  {
    const ActiveProbe probe = ok(pair.worker.am_probe(any_tag));
    CHECK((probe.id() == 1 && probe.size() == mib && probe.header().text() == "large"));
  }
  pair.peer().am_recv(any_tag).detach();
  const RecvError error =
      fails(ok(pair.peer().am_probe(1)).recv(Buffer::copy_of("tiny")), Errc::truncated);
  CHECK(error.buffer.text() == "tiny");
  const ActiveMessage first = ok(ok(pair.peer().am_probe(any_tag)).recv());
  CHECK((has_pattern(first.data.bytes(), mib) && first.header.text() == "large"));
  const ActiveMessage second = ok(pair.worker.am_recv(any_tag));
  CHECK((second.id == "name" && second.data.text() == "small" && second.sender == pair.peer()));
  check_mentions(fails(second.reply(Buffer::copy_of("")), Errc::invalid_argument), "no call");
}

TEST_CASE("an allocator may refuse") {
  const Pair pair(each_link({{"log_level", "error"}}), [](Side& side) {
    side.hear();
    ok(side.peer().am_send(1, pattern(mib)));
    check_mentions(fails(side.peer().call("echo", pattern(mib)), Errc::out_of_memory),
                   "over my quota");
    CHECK(ok(side.peer().call("echo", pattern(10))).size() == 10);
    side.tell();
  });
  pair.worker.set_allocator([](const Allocation& wanted) {
    return wanted.size > kib ? Error(Errc::out_of_memory, "over my quota") : Buffer::allocate(kib);
  });
  pair.worker.on_am("echo", [](ActiveMessage message) { return std::move(message.data); });
  pair.tell();
  pair.hear();
  check_mentions(fails(pair.peer().am_recv(1), Errc::out_of_memory), "over my quota");
  pair.worker.set_allocator([](const Allocation&) { return Buffer::allocate(1); });
  check_mentions(fails(pair.peer().am_recv(1), Errc::invalid_argument), "it gave 1 bytes");
  pair.worker.set_allocator({});
  const ActiveMessage kept = ok(pair.peer().am_recv(1));
  CHECK(has_pattern(kept.data.bytes(), mib));
}

TEST_CASE("a task and a plain handler start in send order") {
  const Node node(each_link());
  const Loopback ends(node.worker);
  const auto order = std::make_shared<std::string>();
  node.worker.on_am("task", [order](ActiveMessage) -> Task<void> {
    *order += "task ";
    co_return;
  });
  node.worker.on_am("plain",
                    [order](const ActiveMessage&) { return Buffer::copy_of(*order += "plain"); });
  const auto both = [&ends]() -> Task<Result<Buffer>> {
    for (int count = 0; count < 3; ++count) ends.client.am_send_copy("task", "").detach();
    co_return co_await ends.client.call("plain", Bytes());
  };
  CHECK(text_of(ok(node.worker.block_on(both))) == "task task task plain");
}

TEST_CASE("an endpoint whose messages were handled still closes with its last handle") {
  Pair pair(each_link(), [](Side& side) {
    side.hear();
    ok(side.peer().call(1, Bytes()));
    side.tell();
    CHECK(side.await_ending().code() == Errc::peer_closed);
  });
  pair.worker.on_am(1, [](const ActiveMessage&) { return Bytes(); });
  pair.tell();
  pair.hear();
  pair.take_peer();
  pair.finish();
}

TEST_CASE("a peer may die while handlers are at their limit and payloads are being fetched") {
  Pair pair(each_link({{"handler_concurrency", "1"}}), [](Side& side) {
    side.hear();
    for (int count = 0; count < 4; ++count) side.peer().am_send(1, pattern(20 * mib)).detach();
    idle(side);
  });
  std::promise<void> ended;
  pair.worker.on_am(1, [&pair, &ended, first = true](ActiveMessage message) mutable -> Task<void> {
    if (!std::exchange(first, false)) co_return;
    pair.process().signal(SIGKILL);
    pair.take_peer();
    static_cast<void>(co_await message.sender.recv("never"));
    ended.set_value();
  });
  pair.tell();
  ended.get_future().wait();
  CHECK(ok(pair.worker.describe()).endpoints.empty());
}

TEST_CASE("receives end after a close that was cancelled") {
  const Pair pair(each_link(), idle);
  pair.worker.set_allocator([](const Allocation& wanted) { return Buffer::allocate(wanted.size); });
  auto active = pair.peer().am_recv(1);
  pair.process().signal(SIGSTOP);
  auto closing = pair.peer().clone().close();
  closing.cancel();
  fails(active.wait(), Errc::cancelled);
  fails(pair.peer().recv_frames(1), Errc::cancelled);
}

}  // namespace ferry::testing
