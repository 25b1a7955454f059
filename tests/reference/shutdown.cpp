#include "tests/support/pair.hpp"

namespace ferry::testing {
namespace {

/// The same test by tag, and by active message.
struct ByTag {
  static auto send(const Endpoint& peer) { return peer.send_copy(1, "data"); }
  static auto recv(const Endpoint& peer) { return peer.recv(1); }
};

struct ByActiveMessage {
  static auto send(const Endpoint& peer) { return peer.am_send_copy(1, "data"); }
  static auto recv(const Endpoint& peer) { return peer.am_recv(1); }
};

template <class By>
void close_first(Side& side) {
  auto pending = By::recv(side.peer());
  side.hear();
  ok(side.take_peer().close());
  fails(pending.wait(), Errc::closed);
}

template <class By>
void close_second(Side& side) {
  auto pending = By::recv(side.peer());
  side.tell();
  fails(pending.wait(), Errc::peer_closed);
}

template <class By>
void send_ten(Side& side) {
  for (int count = 0; count < 10; ++count) ok(By::send(side.peer()));
  CHECK(side.await_ending().code() == Errc::peer_closed);
}

template <class By>
void receive(const Side& side, int count) {
  for (; count > 0; --count) {
    CHECK(side.peer().is_open());
    ok(By::recv(side.peer()));
  }
}

}  // namespace
}  // namespace ferry::testing

TYPE_TO_STRING(ferry::testing::ByTag);
TYPE_TO_STRING(ferry::testing::ByActiveMessage);

namespace ferry::testing {

TEST_CASE_TEMPLATE("a close by the server ends the pending receives of both", By, ByTag,
                   ByActiveMessage) {
  Pair pair(each_link(), close_second<By>);
  close_first<By>(pair);
  pair.finish();
}

TEST_CASE_TEMPLATE("a close by the client ends the pending receives of both", By, ByTag,
                   ByActiveMessage) {
  Pair pair(each_link(), close_first<By>);
  close_second<By>(pair);
  pair.finish();
}

TEST_CASE_TEMPLATE("a listener reports open and then closed", By, ByTag, ByActiveMessage) {
  Pair pair(each_link(), send_ten<By>);
  receive<By>(pair, 10);
  CHECK(pair.listener.is_open());
  ok(pair.listener.clone().close());
  CHECK_FALSE(pair.listener.is_open());
  ok(pair.take_peer().close());
  pair.finish();
}

TEST_CASE_TEMPLATE("endpoints work after their listener is destroyed", By, ByTag, ByActiveMessage) {
  Pair pair(each_link(), [](Side& side) {
    ok(By::recv(side.peer()));
    ok(By::send(side.peer()));
  });
  {
    const Listener destroyed = std::move(pair.listener);
  }
  ok(By::send(pair.peer()));
  CHECK(text_of(ok(By::recv(pair.peer())).data) == "data");
  pair.finish();
}

TEST_CASE_TEMPLATE("close_after_n_recv counts from now or from creation", By, ByTag,
                   ByActiveMessage) {
  const Options options = each_link();
  for (const CountFrom start : {CountFrom::now, CountFrom::creation}) {
    Pair pair(options, send_ten<By>);
    receive<By>(pair, 4);
    check_mentions(
        fails(pair.peer().close_after_n_recv(3, CountFrom::creation), Errc::invalid_argument),
        "4 have finished");
    ok(pair.peer().close_after_n_recv(start == CountFrom::now ? 6 : 10, start));
    check_mentions(fails(pair.peer().close_after_n_recv(6), Errc::invalid_argument),
                   "called before");
    receive<By>(pair, 6);
    CHECK(pair.await_ending().code() == Errc::closed);
    pair.finish();
  }
}

}  // namespace ferry::testing
