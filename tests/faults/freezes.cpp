#include <algorithm>
#include <csignal>

#include "tests/faults/relay.hpp"
#include "tests/support/pair.hpp"

namespace ferry::testing {

TEST_CASE("a peer that was given up as frozen and wakes corrupts nothing in either direction") {
  static constexpr std::size_t size = 32 * mib;
  Pair pair(each_link({{"heartbeat_timeout", thinned("500ms", "2s")}, {"log_level", "off"}}),
            [](Side& side) {
              auto receiving = side.peer().recv_into(1, ok(Buffer::allocate(size)));
              Buffer payload = pattern(size, 2);
              side.hear();
              auto sending = side.peer().send(1, std::move(payload));
              side.tell();
              const auto received = receiving.wait();
              CHECK((!received || has_pattern(received->buffer.bytes(), size, 1)));
              static_cast<void>(sending.wait());
            });
  Buffer payload = pattern(size, 1);
  auto receiving = pair.peer().recv_into(1, ok(Buffer::allocate(size)));
  pair.tell();
  auto sending = pair.peer().send(1, std::move(payload));
  pair.hear();
  pair.process().signal(SIGSTOP);

  CHECK(pair.await_ending().code() == Errc::peer_lost);
  auto sent = sending.wait();
  if (!sent) std::ranges::fill(sent.error().buffer.bytes(), std::byte{7});
  auto received = receiving.wait();
  CHECK((!received || has_pattern(received->buffer.bytes(), size, 2)));
  Buffer& back = received ? received->buffer : received.error().buffer;
  std::ranges::fill(back.bytes(), std::byte{7});
  pair.process().signal(SIGCONT);
  pair.finish();
  CHECK(back.text().find_first_not_of('\7') == std::string_view::npos);
}

TEST_CASE("a transfer that takes many timeouts on a slow network is no dead peer on TCP") {
  const Options options{{"transports", "tcp"}, {"heartbeat_timeout", "500ms"}};
  const Node client(options);
  const Node server(options);
  const Listener listener = ok(server.worker.listen("127.0.0.1:0"));
  Relay relay(listener.address());
  relay.microseconds_per_kib = 1000;
  Endpoint near = ok(client.worker.connect(relay.address()));
  const Endpoint far = ok(listener.accept());
  near.send(1, pattern(2 * mib)).detach();
  CHECK(has_pattern(ok(far.recv(1)), 2 * mib));
  ok(std::move(near).close());
}

TEST_CASE("handles can be destroyed in any order while their peer is frozen") {
  const Options options = each_link({{"close_timeout", "10ms"}, {"log_level", "off"}});
  std::array order{0, 1, 2, 3};
  do {
    Pair pair(options, idle);
    pair.process().signal(SIGSTOP);
    auto sending = pair.peer().send(1, pattern(mib));
    auto receiving = pair.worker.recv(1);
    for (const int handle : order) {
      if (handle == 0) pair.endpoints.clear();
      if (handle == 1) const Listener dropped = std::move(pair.listener);
      if (handle == 2) const Worker dropped = std::move(pair.worker);
      if (handle != 3) continue;
      // Past its own deadline, it would say that the context did not stop.
      const auto outcome = std::move(pair.context).shutdown();
      if (!outcome) check_mentions(outcome.error(), "not confirmed");
    }
    REQUIRE((sending.ready() && receiving.ready()));
    CHECK(fails(sending.wait(), Errc::closed).buffer.size() == mib);
  } while (std::ranges::next_permutation(order).found);
}

}  // namespace ferry::testing
