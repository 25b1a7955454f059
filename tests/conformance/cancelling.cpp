#include <csignal>
#include <future>
#include <random>

#include "tests/support/pair.hpp"

namespace {

/// Memory whose `notice` calls its deleter when the memory is freed.
struct NoticedOwner {
  std::array<std::byte, 8> memory;
  std::shared_ptr<void> notice;
};

}  // namespace

template <>
struct ferry::OwnerTraits<NoticedOwner> {
  static std::span<std::byte> bytes(NoticedOwner& owner) noexcept { return owner.memory; }
};

namespace ferry::testing {

TEST_CASE("a cancelled receive consumes nothing and gives its buffer back") {
  Pair pair(each_link(), echo);
  auto receiving = pair.peer().recv_into(1, Buffer::copy_of("mine"));
  receiving.cancel();
  const RecvError error = fails(receiving.wait(), Errc::cancelled);
  CHECK(error.buffer.text() == "mine");
  check_mentions(fails(pair.peer().recv(1).timeout(5ms), Errc::timed_out),
                 pair.peer().peer_address());
  fails(pair.worker.recv(1).timeout(0s), Errc::timed_out);
  ok(pair.peer().send_copy(1, "kept"));
  CHECK(text_of(ok(pair.peer().recv(1))) == "kept");
}

TEST_CASE("a cancelled send is not delivered even to a receive that was waiting") {
  Pair pair(each_link(), [](Side& side) {
    auto receiving = side.peer().recv(1);
    side.tell();
    CHECK(text_of(ok(receiving.wait())) == "instead");
    fails(side.peer().recv(any_tag), Errc::peer_closed);
  });
  pair.hear();
  pair.process().signal(SIGSTOP);
  const auto error = fails(pair.peer().send(1, pattern(mib)).timeout(10ms), Errc::timed_out);
  CHECK(has_pattern(error.buffer.bytes(), mib));
  auto synchronous = pair.peer().send_sync(1, Bytes());
  synchronous.cancel();
  fails(synchronous.wait(), Errc::cancelled);
  fails(pair.peer().flush().timeout(10ms), Errc::timed_out);
  pair.process().signal(SIGCONT);
  ok(pair.peer().send_copy(1, "instead"));
  ok(pair.take_peer().close());
  pair.finish();
}

TEST_CASE("a probed message that its sender withdraws cannot be received") {
  Pair pair(each_link(), [](Side& side) {
    auto sending = side.peer().send_sync(1, pattern(mib));
    side.hear();
    sending.cancel();
    fails(sending.wait(), Errc::cancelled);
    side.tell();
    idle(side);
  });
  Probe probed = ok(pair.peer().probe(1));
  pair.tell();
  pair.hear();
  check_mentions(fails(std::move(probed).recv(), Errc::cancelled), "withdrew");
}

TEST_CASE("a dropped receive loses no message and keeps the order") {
  Pair pair(each_link(), echo);
  const Endpoint& peer = pair.peer();
  for (const std::size_t size : {std::size_t{8}, mib}) {
    {
      auto plain = peer.recv(1);
      auto into = pair.worker.recv_into(1, ok(Buffer::allocate(2 * size)));
      auto too_small = peer.recv_into(1, ok(Buffer::allocate(1)));
      auto probing = peer.probe(1);
      auto unmatched = peer.recv(2);
      for (std::uint64_t seed = 0; seed < 5; ++seed) ok(peer.send(1, pattern(size, seed)));
      ok(when_all(std::move(plain), std::move(into), std::move(too_small), std::move(probing)));
    }
    for (std::uint64_t seed = 0; seed < 5; ++seed) CHECK(has_pattern(ok(peer.recv(1)), size, seed));
  }
}

TEST_CASE("cancels and drops that race arrival lose and reorder nothing") {
  const std::uint64_t count = thinned_when_slow(2000U, 300U);
  static const auto size_of = [](std::uint64_t index) {
    return index % 10 == 0 ? 200 * kib : index % 100;
  };
  Pair pair(each_link(), echo);
  std::mt19937 random(1);
  for (std::uint64_t index = 0; index < count; ++index) {
    pair.peer().send(1, pattern(size_of(index), index)).detach();
    while (true) {
      if (random() % 2 == 0) pair.peer().recv_into(1, ok(Buffer::allocate(256 * kib))).detach();
      auto outcome = pair.peer().recv(1).timeout(random() % 50 * 1us).wait();
      if (!outcome && outcome.error().code() == Errc::timed_out) continue;
      REQUIRE(has_pattern(ok(std::move(outcome)), size_of(index), index));
      break;
    }
  }
}

TEST_CASE("a send that races its cancel is delivered exactly when it says so") {
  Pair pair(each_link(), echo);
  std::mt19937 random(1);
  std::vector<std::uint64_t> delivered;
  for (std::uint64_t index = 0; index < 500; ++index) {
    auto outcome =
        pair.peer().send(index, pattern(100 * kib, index)).timeout(random() % 100 * 1us).wait();
    if (outcome) delivered.push_back(index);
    if (!outcome) REQUIRE(has_pattern(outcome.error().buffer.bytes(), 100 * kib, index));
  }
  ok(pair.peer().send_copy("end", ""));
  for (const std::uint64_t index : delivered)
    REQUIRE(has_pattern(ok(pair.peer().recv(any_tag)), 100 * kib, index));
  CHECK(ok(pair.peer().recv(any_tag)).tag == Tag("end"));
}

TEST_CASE("the buffer of a dropped receive is released outside the mailbox") {
  Pair pair(each_link(), echo);
  bool receiving = false;
  std::promise<bool> released_inside;
  const Buffer target = [&] {
    const auto notice = [&](void* /*nothing*/) { released_inside.set_value(receiving); };
    auto dropped = pair.peer().recv_into(1, Buffer::adopt(NoticedOwner{{}, {nullptr, notice}}));
    ok(pair.peer().send_copy(1, "returned"));
    ok(when_all(std::move(dropped)));
    const auto receive = [&]() -> Task<Result<Filled>> {
      receiving = true;
      auto future = pair.peer().recv_into(1, ok(Buffer::allocate(8)));
      receiving = false;
      co_return co_await future;
    };
    return ok(pair.worker.block_on(receive)).buffer;
  }();
  CHECK(target.text() == "returned");
  CHECK_FALSE(released_inside.get_future().get());
}

TEST_CASE("a dropped receive gives borrowed memory back, and its message stays receivable") {
  Pair pair(each_link(), echo);
  std::array<char, 16> memory{};
  std::promise<void> released;
  auto dropped = pair.peer().recv_into(
      1, unsafe::borrow(memory.data(), memory.size(), [&] { released.set_value(); }));
  ok(pair.peer().send_copy(1, "borrowed"));
  ok(when_all(std::move(dropped)));
  ok(pair.worker.sleep(0s));
  REQUIRE(released.get_future().wait_for(5s) == std::future_status::ready);
  memory.fill('x');
  CHECK(text_of(ok(pair.peer().recv(1))) == "borrowed");
}

}  // namespace ferry::testing
