// Revoking a key whose holder does not answer.

#include <algorithm>
#include <csignal>
#include <iostream>

#include "tests/faults/relay.hpp"
#include "tests/support/pair.hpp"

namespace ferry::testing {
namespace {

constexpr std::size_t revoked_size = 16 * mib;

/// Fills the region of the key that it is sent with "P", again and again until that fails.
void write_until_refused(Side& side) {
  const RemoteRegion remote = ok(side.peer().open(ok(side.peer().recv_value<RegionKey>("key"))));
  const Bytes data = Buffer::adopt(std::string(revoked_size, 'P')).freeze();
  ok(remote.put(0, data));
  ok(side.peer().send_copy("written", ""));
  while (remote.put(0, data).wait()) {
  }
  std::cout << "stopped\n" << std::flush;
  // It stays, so that its exit is not what tells the owner.
  ok(side.worker.sleep(1h));
}

/// The owner of a region that another process was writing directly when it was stopped.
struct FrozenWriter : Pair {
  FrozenWriter()
      : Pair({{"transports", "shm"},
              {"heartbeat_timeout", "1s"},
              {"close_timeout", "100ms"},
              {"log_level", "off"}},
             write_until_refused) {
    ok(peer().send_value("key", key));
    ok(peer().recv("written"));
    process().signal(SIGSTOP);
  }

  Region region = ok(worker.allocate_region(revoked_size));
  RegionKey key = ok(region.grant(Rights::write));
};

void check_unsafe(const Region& region, const RegionKey& key, Errc code = Errc::timed_out) {
  check_mentions(fails(region.revoke(key), code), "unsafe");
}

void revoke_when_safe(const Region& region, const RegionKey& key) {
  const auto deadline = std::chrono::steady_clock::now() + 30s;
  while (!region.revoke(key).wait()) REQUIRE(std::chrono::steady_clock::now() < deadline);
}

bool is_unwritten(std::span<const std::byte> memory) {
  return std::ranges::count(memory, std::byte{'P'}) == 0;
}

}  // namespace

TEST_CASE_FIXTURE(FrozenWriter, "a revocation succeeds only once a frozen writer has stopped") {
  SUBCASE("begun before the writer is given up") { check_unsafe(region, key); }
  SUBCASE("begun afterwards") {}
  CHECK(await_ending().code() == Errc::peer_lost);
  check_unsafe(region, key);
  ok(region.revoke(ok(region.grant(Rights::write))));

  process().signal(SIGCONT);
  revoke_when_safe(region, key);
  std::ranges::fill(unsafe::view(region), std::byte{0});
  fails(region.revoke(key), Errc::invalid_argument);
  process().kill();
  CHECK(is_unwritten(unsafe::view(region)));
}

TEST_CASE_FIXTURE(FrozenWriter, "a frozen writer's death makes its key's range safe") {
  SUBCASE("while it is connected") {}
  SUBCASE("after it was given up") { CHECK(await_ending().code() == Errc::peer_lost); }
  check_unsafe(region, key);
  process().signal(SIGKILL);
  revoke_when_safe(region, key);
  const void* memory = unsafe::view(region).data();
  const Buffer back = ok(std::move(region).close().timeout(30s));
  CHECK(back.data() == memory);
}

TEST_CASE_FIXTURE(FrozenWriter, "a closed worker does not call a frozen writer's range safe") {
  take_peer().abort();
  static_cast<void>(worker.clone().close().wait());
  check_unsafe(region, key, Errc::closed);
  process().kill();
  ok(region.revoke(key));
}

TEST_CASE_FIXTURE(FrozenWriter, "closing a region gives memory that a frozen writer cannot reach") {
  take_peer().abort();
  Buffer memory = ok(std::move(region).close());
  std::ranges::fill(memory.bytes(), std::byte{0});
  process().signal(SIGCONT);
  CHECK(process().read_line() == "stopped");
  CHECK(is_unwritten(memory.bytes()));
  process().kill();
}

TEST_CASE("a proxy that closes the socket does not make a frozen writer's range safe") {
  const Node owner({{"transports", "shm"}, {"close_timeout", "100ms"}, {"log_level", "off"}});
  const Listener listener = ok(owner.worker.listen("127.0.0.1:0"));
  auto relay = std::make_unique<Relay>(listener.address());
  const Routine writer = [](const std::vector<std::string>& arguments) {
    Side side({{"log_level", "off"}});
    side.endpoints.push_back(ok(side.worker.connect(arguments[0])));
    write_until_refused(side);
  };
  Process process(command_for(writer, {relay->address()}));
  const Endpoint peer = ok(listener.accept());
  const Region region = ok(owner.worker.allocate_region(revoked_size));
  const RegionKey key = ok(region.grant(Rights::write));
  ok(peer.send_value("key", key));
  ok(peer.recv("written"));
  process.signal(SIGSTOP);
  relay.reset();
  fails(peer.recv("nothing"), Errc::peer_lost);
  check_unsafe(region, key);
  process.signal(SIGCONT);
  revoke_when_safe(region, key);
  process.kill();
}

}  // namespace ferry::testing
