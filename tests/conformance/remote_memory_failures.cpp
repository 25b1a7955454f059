#include <unistd.h>

#include <csignal>
#include <thread>

#include "tests/conformance/region_owner.hpp"

namespace ferry::testing {

TEST_CASE("bad ranges and missing rights leave the memory untouched") {
  with_each_owner(
      [](Owner& owner) {
        constexpr std::size_t huge = ~std::size_t{0};
        const RemoteRegion part = ok(owner.peer().open(owner.grant(Rights::read_write, 4, 100)));
        CHECK(text_of(fails(part.put(99, Buffer::copy_of("ab")), Errc::invalid_argument).buffer) ==
              "ab");
        check_mentions(fails(part.put_copy(huge, "ab"), Errc::invalid_argument),
                       "not within the 100 bytes");
        fails(part.get(2, huge), Errc::invalid_argument);
        CHECK(
            fails(part.get_into(101, Buffer::copy_of("x")), Errc::invalid_argument).buffer.size() ==
            1);
        check_mentions(
            fails(part.atomic<std::uint64_t>(0, AtomicOp::add, 1), Errc::invalid_argument),
            "aligned");
        fails(part.atomic<int>(100, AtomicOp::add, 1), Errc::invalid_argument);
        fails(part.atomic<int>(0, AtomicOp{99}, 1), Errc::invalid_argument);
        fails(part.put_copy(0, "ab", Signal{100}), Errc::invalid_argument);
        const Region local = owner.worker.expose(pattern(50, 1));
        for (const Transfer bad : {Transfer{0, 60, 50}, Transfer{49, 0, 2}, Transfer{huge, 0, 2}}) {
          check_mentions(fails(part.put_batch(local, std::array{Transfer{0, 0, 8}, bad}),
                               Errc::invalid_argument),
                         "range 1");
        }

        const RemoteRegion reader = ok(owner.peer().open(owner.grant(Rights::read)));
        const RemoteRegion writer = ok(owner.peer().open(owner.grant(Rights::write)));
        check_mentions(fails(reader.put_copy(0, "ab"), Errc::unauthorized), "writing");
        fails(reader.atomic<int>(0, AtomicOp::add, 1), Errc::unauthorized);
        check_mentions(fails(writer.get(0, 1), Errc::unauthorized), "reading");
        fails(writer.atomic<int>(0, AtomicOp::add, 1), Errc::unauthorized);

        reader.put_copy(0, "ab").detach();
        check_mentions(fails(owner.peer().flush(), Errc::unauthorized), "future was dropped");
        ok(owner.peer().flush());
        owner.check_untouched();
      },
      {{"log_level", "off"}});
}

TEST_CASE("damaged and foreign and revoked keys give no access") {
  with_each_owner([](Owner& owner) {
    const RegionKey key = owner.grant(Rights::read_write);
    for (std::size_t index = 0; index < sizeof key; ++index) {
      Buffer bytes = Buffer::copy_of(key.bytes());
      bytes.bytes()[index] ^= std::byte{4};
      fails(RegionKey::from_bytes(bytes.bytes()), Errc::invalid_argument);
      fails(owner.peer().open(ok(bytes.as<RegionKey>())), Errc::invalid_argument);
    }
    fails(RegionKey::from_bytes("short"), Errc::invalid_argument);
    const Region own = ok(owner.worker.allocate_region(8));
    check_mentions(fails(owner.peer().open(ok(own.grant(Rights::read))), Errc::unauthorized),
                   "another worker");

    const RemoteRegion remote = ok(owner.peer().open(key));
    const RemoteRegion other = owner.open();
    ok(owner.peer().call("revoke", Buffer::copy_of(key.bytes())));
    CHECK(fails(remote.put(0, pattern(mib, 1)), Errc::unauthorized).buffer.size() == mib);
    fails(remote.get(0, 1), Errc::unauthorized);
    fails(remote.atomic<int>(0, AtomicOp::add, 1), Errc::unauthorized);
    fails(owner.peer().open(key), Errc::unauthorized);
    fails(owner.peer().call("revoke", Buffer::copy_of(key.bytes())), Errc::invalid_argument);
    ok(other.get(0, 1));
    owner.check_untouched();
  });
}

TEST_CASE("a put that races a revocation lands whole or not at all") {
  with_each_owner([](Owner& owner) {
    const RegionKey key = owner.grant(Rights::read_write);
    const RemoteRegion remote = ok(owner.peer().open(key));
    ok(remote.put(0, pattern(counter, 1)));
    std::vector<Bytes> versions;
    for (std::uint64_t seed = 2; seed < 10; ++seed)
      versions.push_back(pattern(counter, seed).freeze());
    std::vector<Future<void, SendError<Bytes>>> puts;
    puts.reserve(versions.size());
    for (const Bytes& version : versions) puts.push_back(remote.put(0, version));
    auto got = remote.get(0, counter);
    ok(owner.peer().call("revoke", Buffer::copy_of(key.bytes())));
    const Buffer seen = ok(owner.contents());
    std::uint64_t last = 1;
    for (auto& put : puts) {
      const auto outcome = put.wait();
      outcome ? static_cast<void>(++last) : static_cast<void>(fails(outcome, Errc::unauthorized));
    }
    CHECK(has_pattern(seen.bytes(), counter, last));
    const auto outcome = got.wait();
    CHECK((outcome || outcome.error().code() == Errc::unauthorized));
  });
}

TEST_CASE("a frozen owner serves nothing but direct accesses go on") {
  with_each_owner([](Owner& owner) {
    const RegionKey key = owner.grant(Rights::read_write);
    const RemoteRegion remote = ok(owner.peer().open(key));
    owner.process().signal(SIGSTOP);
    fails(owner.peer().open(key).timeout(5ms), Errc::timed_out);
    if (remote.why_served()) {
      CHECK(fails(remote.get_into(0, pattern(mib)).timeout(5ms), Errc::timed_out).buffer.size() ==
            mib);
      remote.get(0, mib).detach();
    } else {
      ok(remote.put_copy(0, "no help needed"));
      CHECK(ok(remote.get(0, mib)).size() == mib);
    }
    owner.process().signal(SIGCONT);
    ok(remote.put_copy(0, "next"));
    const Buffer next = ok(remote.get(0, 4));
    CHECK(next.text() == "next");
  });
}

TEST_CASE("an owner's death fails accesses and gives their buffers back") {
  with_each_owner([](Owner& owner) {
    const RemoteRegion remote = owner.open();
    owner.process().signal(SIGSTOP);
    auto put = remote.put(0, pattern(counter));
    owner.process().signal(SIGKILL);
    CHECK(owner.await_ending().code() == Errc::peer_lost);
    const auto outcome = put.wait();
    if (remote.why_served()) CHECK(outcome.error().buffer.size() == counter);
    fails(remote.put_copy(0, "x"), Errc::peer_lost);
    CHECK(fails(remote.get_into(0, pattern(9)), Errc::peer_lost).buffer.size() == 9);
  });
}

TEST_CASE("closing a region waits for its users and gives the memory back") {
  Pair pair(each_link({{"close_timeout", "300ms"}}), [](Side& side) {
    while (const auto key = side.peer().recv_value<RegionKey>("key").wait()) {
      const RemoteRegion remote = ok(side.peer().open(*key));
      ok(remote.put_copy(0, "written"));
      side.tell();
      side.hear();
      fails(remote.put_copy(0, "too late"), Errc::unauthorized);
      side.tell();
    }
  });
  const auto lend = [&pair](const Region& region) {
    ok(pair.peer().send_value("key", ok(region.grant(Rights::write))));
    pair.hear();
  };
  Region exposed = pair.worker.expose(Buffer::adopt(std::string(9, '.')));
  lend(exposed);
  auto never = exposed.wait_until(0, ~std::uint64_t{0});
  Buffer memory = ok(std::move(exposed).close());
  CHECK(ok(memory.release<std::string>()) == "written..");
  fails(never.wait(), Errc::closed);
  pair.tell();
  pair.hear();

  Region shared = ok(pair.worker.allocate_region(9));
  lend(shared);
  pair.process().signal(SIGSTOP);
  const auto closed = std::move(shared).close().wait();
  CHECK(closed.ok() == (pair.peer().transport() == "tcp"));
  pair.process().signal(SIGCONT);
  pair.tell();
  pair.hear();
  pair.take_peer();
  pair.finish();
}

TEST_CASE("a direct signal wakes the owner although its sender exits at once") {
  const Pair pair({{"transports", "shm"}, {"progress", "blocking"}}, [](Side& side) {
    const RemoteRegion remote = ok(side.peer().open(ok(side.peer().recv_value<RegionKey>("key"))));
    ok(side.peer().flush());
    side.worker.post([&remote] { ::_exit(remote.put_copy(0, "", Signal{0}).wait() ? 0 : 1); });
    idle(side);
  });
  const Region region = ok(pair.worker.allocate_region(8));
  auto signalled = region.wait_until(0, 1);
  ok(pair.peer().send_value("key", ok(region.grant(Rights::write))));
  ok(signalled.wait());
}

TEST_CASE("a flush reports a dropped put that failed just before it") {
  const Node owner;
  const Node node({{"log_level", "off"}}, true);
  const Endpoint peer = ok(node.worker.connect(ok(owner.worker.address())));
  const Region region = ok(owner.worker.allocate_region(8));
  const RegionKey key = ok(region.grant(Rights::write));
  const RemoteRegion remote = ok(peer.open(key));
  ok(region.revoke(key));
  for (int round = 0; round < 200; ++round) {
    remote.put_copy(0, "late").detach();
    auto flushed = peer.flush();
    // Gives the acknowledgement time to arrive before this side's next turn.
    std::this_thread::yield();
    fails(flushed.wait(), Errc::unauthorized);
  }
}

TEST_CASE("a region checks its owner's ranges too") {
  const Node node;
  const Region region = ok(node.worker.allocate_region(16));
  std::array<std::byte, 8> bytes{};
  fails(region.read(9, bytes), Errc::invalid_argument);
  fails(region.write(~std::size_t{0}, bytes), Errc::invalid_argument);
  fails(region.load<std::uint32_t>(2), Errc::invalid_argument);
  fails(region.wait_until(16, 1), Errc::invalid_argument);
  fails(region.grant(Rights::read, 8, 9), Errc::invalid_argument);
  fails(region.wait_until(8, 1).timeout(1ms), Errc::timed_out);
  CHECK(ok(region.compare_swap<int>(8, 0, -5)) == 0);
  CHECK(ok(region.load<int>(8)) == -5);
  fails(node.worker.allocate_region(~std::size_t{0}), Errc::out_of_memory);
  CHECK(ok(node.worker.allocate_region(0)).size() == 0);
  auto pending = region.wait_until(0, 1);
  ok(node.worker.clone().close());
  fails(pending.wait(), Errc::closed);
  fails(region.grant(Rights::read), Errc::closed);
}

}  // namespace ferry::testing
