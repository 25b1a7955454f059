#include <sys/resource.h>

#include <fstream>
#include <list>

#include "tests/support/pair.hpp"
#include "tests/support/raw_socket.hpp"

namespace ferry::testing {
namespace {

struct Stranger {
  explicit Stranger(const std::string& address) : socket(RawSocket::connect(address)) {}
  RawSocket socket;
};

void limit_address_space(std::size_t more) {
  std::size_t pages = 0;
  std::ifstream("/proc/self/statm") >> pages;
  const rlimit limit{pages * 4 * kib + more, RLIM_INFINITY};
  REQUIRE(::setrlimit(RLIMIT_AS, &limit) == 0);
}

}  // namespace

TEST_CASE("past max_pending_connections a dialler is told so and the others go on") {
  const Node node({{"max_pending_connections", "8"}, {"log_level", "error"}});
  const Loopback ends(node.worker);
  {
    std::list<Stranger> silent;
    for (int count = 0; count < 8; ++count) silent.emplace_back(ends.listener.address());
    check_mentions(fails(node.worker.connect(ends.listener.address()), Errc::refused),
                   "max_pending_connections");
    ok(ends.client.send_copy(1, "still here"));
    ok(ends.server.recv(1));
  }
  while (!node.worker.connect(ends.listener.address()).wait()) {
  }
}

TEST_CASE("a length in a handshake takes no memory") {
  const Node node({{"log_level", "error"}});
  const Loopback ends(node.worker);
  const std::size_t before = heap_in_use();
  std::list<Stranger> boasters;
  for (int count = 0; count < 200; ++count) {
    const RawSocket& socket = boasters.emplace_back(ends.listener.address()).socket;
    socket.write(plain_handshake().substr(0, 13) + "\xff\xff");
    REQUIRE(socket.read(13).size() == 13);
  }
  CHECK(heap_in_use() < before + 200UL * 8 * kib);
}

TEST_CASE("a message past max_message_size is refused at once and by name") {
  Pair pair(each_link({{"max_message_size", "1 MiB"}}), [](Side& side) {
    auto waiting = side.peer().recv(1);
    side.tell();
    check_mentions(fails(waiting.wait(), Errc::truncated), "max_message_size of 1 MiB");
    CHECK(has_pattern(ok(side.peer().recv(any_tag)), mib));
  });
  pair.hear();
  for (const std::uint64_t tag : {2U, 1U}) {
    const auto refused = fails(pair.peer().send(tag, pattern(mib + 1)), Errc::truncated);
    check_mentions(refused, "max_message_size");
    CHECK(has_pattern(refused.buffer.bytes(), mib + 1));
  }
  ok(pair.peer().send(3, pattern(mib)));
  ok(pair.take_peer().close());
  pair.finish();
}

TEST_CASE("a flood at a process that is short of memory waits and all of it arrives") {
#ifdef FERRY_NO_BLOCK_CACHE
  return skip("AddressSanitizer cannot run under a limit on address space");
#endif
  const Options options = each_link({{"receive_budget", "1T"}, {"worker_receive_budget", "1T"}});
  for (const std::size_t size : {std::size_t{0}, kib, mib}) {
    CAPTURE(size);
    Pair pair(options, [](Side& side) {
      const auto expected = ok(side.peer().recv_value<std::size_t>("size"));
      const Endpoint aside = ok(side.worker.connect(side.peer().peer_address()));
      limit_address_space(expected == mib ? 100 * mib : 40 * mib);
      side.tell();
      const auto count = ok(aside.recv_value<std::uint64_t>("count"));
      const auto claim_all = [&]() -> Task<Result<void>> {
        for (std::uint64_t index = 0; index < count; ++index) {
          FERRY_CO_TRY(const Message message, co_await side.peer().recv(1));
          REQUIRE(has_pattern(message, expected, index));
        }
        co_return {};
      };
      ok(side.worker.block_on(claim_all));
    });
    ok(pair.peer().send_value("size", size));
    const Endpoint aside = ok(pair.listener.accept());
    pair.hear();
    std::uint64_t sent = 0;
    do {
      for (int count = 0; count < (size < mib ? 500 : 1); ++count)
        pair.peer().send(1, pattern(size, sent++)).detach();
    } while (pair.peer().flush().timeout(200ms).wait());
    ok(aside.send_value("count", sent));
    ok(pair.peer().flush());
    pair.finish();
  }
}

TEST_CASE("at every limit on descriptors a connection works or fails with the cause") {
#ifdef FERRY_NO_BLOCK_CACHE
  return skip("UBSan needs a descriptor to check a virtual call");
#endif
  const Routine dial_at_each_limit = [](const std::vector<std::string>& arguments) {
    for (rlim_t most = 3;; ++most) {
      const rlimit limit{most, 1024};
      REQUIRE(::setrlimit(RLIMIT_NOFILE, &limit) == 0);
      const auto outcome = [&]() -> Result<std::string> {
        FERRY_TRY(const Context context, Context::create());
        FERRY_TRY(const Worker worker, context.spawn_worker());
        FERRY_TRY(const Endpoint peer, worker.connect(arguments[0]).wait());
        ok(peer.flush());
        return peer.transport();
      }();
      if (!outcome) check_mentions(outcome.error(), "Too many open files");
      if (outcome && *outcome == "shm") return;
    }
  };
  const Node node({{"log_level", "error"}});
  const Listener listener = ok(node.worker.listen("127.0.0.1:0"));
  const Outcome outcome = run(command_for(dial_at_each_limit, {listener.address()}));
  CHECK_MESSAGE(outcome.status == 0, outcome.output);
}

TEST_CASE("a listener that is out of descriptors rests and then accepts") {
#ifdef FERRY_NO_BLOCK_CACHE
  return skip("UBSan needs a descriptor to check a virtual call");
#endif
  Pair pair(Options{{"log_level", "error"}}, [](Side& side) {
    const Listener listener = ok(side.worker.listen("127.0.0.1:0"));
    rlimit limit{3, 1024};
    REQUIRE(::setrlimit(RLIMIT_NOFILE, &limit) == 0);
    ok(side.peer().send_copy("address", listener.address()));
    const std::clock_t start = std::clock();
    side.hear();
    CHECK(std::clock() - start < CLOCKS_PER_SEC / 4);
    limit.rlim_cur = limit.rlim_max;
    REQUIRE(::setrlimit(RLIMIT_NOFILE, &limit) == 0);
    ok(ok(listener.accept()).recv(1));
  });
  auto connecting = pair.worker.connect(text_of(ok(pair.peer().recv("address"))));
  ok(pair.worker.sleep(500ms));
  CHECK_FALSE(connecting.ready());
  pair.tell();
  ok(ok(connecting.wait()).send_copy(1, ""));
  pair.finish();
}

TEST_CASE("a limit on file size means TCP and no signal") {
  Pair pair({}, [](Side& side) {
    const rlimit limit{kib, kib};
    REQUIRE(::setrlimit(RLIMIT_FSIZE, &limit) == 0);
    const Endpoint second = ok(side.worker.connect(side.peer().peer_address()));
    check_mentions(to_string(ok(second.describe())), "ulimit -f");
    fails(side.worker.allocate_region(mib), Errc::system);
  });
  pair.finish();
}

}  // namespace ferry::testing
