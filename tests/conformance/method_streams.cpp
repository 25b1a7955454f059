#include <random>
#include <thread>

#include "tests/conformance/methods.hpp"

namespace ferry::testing::methods {
namespace {

constexpr std::uint64_t endless = ~std::uint64_t{0};

/// Reads until `next` fails, and gives the number of items.
std::uint64_t read_all(Reader<Item>& items, std::uint64_t size, std::uint64_t first = 0) {
  std::uint64_t number = first;
  while (auto item = items.next().wait()) REQUIRE(is_item(*item, number++, size));
  return number;
}

/// After a round trip, checks that nothing of any stream is left on this side.
void check_nothing_left(const Endpoint& peer) {
  // Each flush and call lets the other side catch up with what came before.
  for (int round = 0; round < 3; ++round) {
    ok(peer.flush());
    CHECK(ok(peer.call(twice, 1)) == 2);
  }
  const Counters counters = ok(peer.describe()).counters;
  CHECK(counters.unclaimed_messages == 0);
  CHECK(counters.posted_receives == 0);
  CHECK(counters.unfinished_sends == 0);
}

Task<Result<void>> write_items(Writer<Item> out, std::uint64_t count, std::uint64_t size) {
  for (std::uint64_t number = 0; number < count; ++number) {
    const Item item = make_item(number, size);
    FERRY_CO_TRY(co_await out.write(item));
  }
  out.finish();
  co_return {};
}

}  // namespace

TEST_CASE("streams carry their items in order, in each direction and at every size") {
  const Service service(each_link());
  using Shape = std::pair<std::uint64_t, std::uint64_t>;
  for (const auto& [count, size] :
       {Shape{0, 0}, Shape{1, 5}, Shape{thinned_when_slow(20000, 2000), 300}, Shape{50, 5 * kib},
        Shape{10, 700 * kib}}) {
    auto items = service.peer().call(produce, {count, size, {}});
    CHECK(read_all(items, size) == count);
    ok(items.status());
    fails(items.next(), Errc::end_of_stream);

    auto upload = service.peer().call(count_items);
    ok(service.worker.spawn(write_items, std::move(upload.requests), count, size));
    CHECK(ok(std::move(upload.reply)) == count);

    auto both = service.peer().call(mirror);
    auto writing = service.worker.spawn(write_items, std::move(both.requests), count, size);
    CHECK(read_all(both.replies, size) == count);
    ok(both.replies.status());
    ok(std::move(writing));
  }
  check_nothing_left(service.peer());
}

TEST_CASE("a stream's failure comes after the items that were written before it") {
  const Service service(each_link());
  // Over RDMA the failure races the end of the last payloads, so it takes several rounds.
  for (int round = 0; round < 12; ++round) {
    const Errc code = round % 2 == 0 ? Errc::not_found : Errc::exception;
    auto items = service.peer().call(produce, {20, 100 * kib, code});
    CHECK(read_all(items, 100 * kib) == 20);
    check_mentions(fails(items.status(), code), "\"produce\"");
    fails(items.next(), code);
  }
  auto items = service.peer().call(produce, {0, 0, Errc::end_of_stream});
  CHECK(fails(items.next(), Errc::refused).cause() == Errc::end_of_stream);
}

TEST_CASE("a stream that is not read stops its own writer, and nothing else") {
  const Service service(each_link({{"receive_budget", "4MiB"}}));
  const Endpoint& peer = service.peer();
  std::vector<Reader<Item>> stuck;
  stuck.push_back(peer.call(produce, {endless, kib, {}}));
  auto flowing = peer.call(produce, {3000, 3 * kib, {}});
  CHECK(read_all(flowing, 3 * kib) == 3000);
  CHECK(ok(peer.describe()).counters.unclaimed_bytes < mib + 64 * kib);

  // Together these fill the budget.
  for (int count = 0; count < 8; ++count) stuck.push_back(peer.call(produce, {endless, kib, {}}));
  flowing = peer.call(produce, {3000, 3 * kib, {}});
  CHECK(read_all(flowing, 3 * kib) == 3000);
  for (std::uint64_t number = 0; number < 100; ++number)
    REQUIRE(is_item(ok(stuck.back().next()), number, kib));
  stuck.clear();
  check_nothing_left(peer);
}

TEST_CASE("dropping a reader cancels the handler, and leaves nothing unclaimed") {
  const Service service(each_link());
  const Endpoint& peer = service.peer();
  for (const std::uint64_t size : {std::size_t{0}, mib}) {
    CHECK(is_item(ok(peer.call(produce, {endless, size, {}}, {.header = "watched"}).next()), 0,
                  size));
    ok(peer.recv("started"));
    CHECK(text_of(ok(peer.recv("ended"))) == "cancelled");
    check_nothing_left(peer);
  }
}

TEST_CASE("dropping a caller's writer cancels the call, unless it has finished") {
  const Here here;
  auto upload = here.client.call(count_items);
  ok(upload.requests.write({0, {}}));
  {
    const auto dropped = std::move(upload.requests);
  }
  check_mentions(fails(std::move(upload.reply), Errc::cancelled), "finish()");

  auto both = here.client.call(mirror);
  ok(both.requests.write({0, {}}));
  {
    const auto dropped = std::move(both.replies);
  }
  while (both.requests.write({1, {}}).wait()) {
  }
  fails(both.requests.write({1, {}}), Errc::cancelled);

  upload = here.client.call(count_items);
  upload.requests.finish();
  CHECK_FALSE(upload.requests.write({0, {}}).wait());
  CHECK(ok(std::move(upload.reply)) == 0);
  check_nothing_left(here.client);
  check_nothing_left(here.server);
}

TEST_CASE("a caller's writes fail once the handler has stopped reading") {
  const Here here;
  const Method<StreamOf<int>, int> first_only("first only");
  here.worker.serve(first_only, [](Reader<int> in, const CallContext& call) -> Task<Result<int>> {
    FERRY_CO_TRY(const int first, co_await Reader<int>(std::move(in)).next());
    if (first < 0) co_return Error(Errc::unauthorized, "no");
    FERRY_CO_TRY(co_await call.caller.recv("go on"));
    co_return first;
  });
  auto upload = here.client.call(first_only);
  while (upload.requests.write(7).wait()) {
  }
  check_mentions(fails(upload.requests.write(7), Errc::cancelled), "no longer reads");
  ok(here.client.send_copy("go on", ""));
  CHECK(ok(std::move(upload.reply)) == 7);

  upload = here.client.call(first_only);
  while (upload.requests.write(-1).wait()) {
  }
  fails(std::move(upload.reply), Errc::unauthorized);
  check_nothing_left(here.server);
}

TEST_CASE("a wait for an item that is given up loses none") {
  const Service service(each_link());
  const std::uint64_t count = 300;
  auto items = service.peer().call(produce, {count, 70 * kib, {}});
  std::mt19937 random(2);
  for (std::uint64_t number = 0; number < count;) {
    auto next = items.next();
    switch (random() % 4) {
      case 0: continue;
      case 1: next.cancel(); break;
      case 2: next = std::move(next).timeout(0s); break;
      default: next = std::get<0>(ok(when_any(std::move(next))).futures);
    }
    const auto item = next.wait();
    REQUIRE((item || item == Errc::cancelled || item == Errc::timed_out));
    if (item) REQUIRE(is_item(*item, number++, 70 * kib));
  }
  fails(items.next(), Errc::end_of_stream);
}

TEST_CASE("a second wait for an item is refused, and the first goes on") {
  const Here here;
  auto both = here.client.call(mirror);
  fails(both.replies.next().timeout(1ms), Errc::timed_out);
  fails(both.replies.status(), Errc::timed_out);
  auto first = both.replies.next();
  fails(both.replies.next(), Errc::invalid_argument);
  ok(both.requests.write({5, {}}));
  CHECK(ok(std::move(first)).number == 5);
  fails(both.replies.status(), Errc::invalid_argument);
}

TEST_CASE("writes that nobody awaits are bounded, and past the bound fail the call") {
  const Here here({{"send_queue_length", "8"}, {"handler_concurrency", "1"}});
  auto blocker = here.client.call(hang);
  auto upload = here.client.call(count_items);
  fails(upload.requests.write({9, {}}).timeout(1ms), Errc::timed_out);
  for (std::uint64_t number = 0; number < 8; ++number) upload.requests.write({number, {}}).detach();
  upload.requests.finish();
  blocker = {};
  CHECK(ok(std::move(upload.reply)) == 8);

  blocker = here.client.call(hang);
  upload = here.client.call(count_items);
  for (std::uint64_t number = 0; number < 9; ++number) upload.requests.write({number, {}}).detach();
  fails(std::move(upload.reply), Errc::queue_full);

  upload = here.client.call(count_items);
  upload.requests.write({0, {}}).timeout(20ms).detach();
  upload.requests.finish();
  fails(std::move(upload.reply), Errc::timed_out);
}

TEST_CASE("a handler whose stream fails before its first wait is cancelled") {
  const Here here({{"send_queue_length", "2"}});
  const Method<void, StreamOf<Bytes>> flood("flood");
  here.worker.serve(flood, [](Writer<Bytes> out, const CallContext& call) {
    const Bytes item = pattern(mib).freeze();
    for (int count = 0; count < 8; ++count) out.write(item).detach();
    return hang_for_ever(call);
  });
  auto items = here.client.call(flood);
  while (items.next().wait()) {
  }
  CHECK(fails(items.status(), Errc::refused).cause() == Errc::queue_full);
  CHECK(text_of(ok(here.client.recv("ended"))) == "cancelled");
}

TEST_CASE("an item past max_message_size fails the call, and no later item is given") {
  const Service service({{"max_message_size", "1MiB"}});
  auto items = service.peer().call(produce, {10, 2 * mib, {}});
  CHECK(read_all(items, 0) == 0);
  fails(items.status(), Errc::truncated);
  auto upload = service.peer().call(count_items);
  static_cast<void>(service.worker.block_on(write_items, std::move(upload.requests), 10U, 2 * mib));
  fails(std::move(upload.reply), Errc::truncated);
}

TEST_CASE("a stream has no timeout but its own, and ends when its peer is killed") {
  Service service(each_link({{"call_timeout", "1ms"}}));
  auto limited = service.peer().call(mirror, {.timeout = 20ms});
  auto both = service.peer().call(mirror);
  auto items = service.peer().call(produce, {endless, 100 * kib, {}});
  fails(limited.replies.next(), Errc::timed_out);
  fails(limited.requests.write({}), Errc::timed_out);
  ok(both.requests.write({}));
  ok(both.replies.next());
  service.process().kill();
  read_all(items, 100 * kib);
  fails(items.status(), Errc::peer_lost);
  fails(both.replies.next(), Errc::peer_lost);
  fails(both.requests.write({}), Errc::peer_lost);
}

TEST_CASE("a stream that has ended can be read after its connection has") {
  std::optional<Here> here(std::in_place);
  auto items = here->client.call(produce, {100, kib, {}}, {.header = "watched"});
  auto unread = here->client.call(produce, {100, kib, {}});
  auto open = here->client.call(mirror);
  ok(here->client.recv("ended"));
  // The status follows the handler's end within a few turns.
  while (ok(here->client.describe()).counters.posted_receives > 1) {
  }
  ok(std::move(here->server).close());
  {
    const Endpoint dropped = std::move(here->client);
  }
  CHECK(read_all(items, kib) == 100);
  ok(items.status());

  here.reset();
  CHECK(read_all(unread, kib) < 100);
  CHECK_FALSE(unread.status());
  CHECK_FALSE(open.replies.next().wait());
  CHECK_FALSE(open.requests.write({}).wait());
}

TEST_CASE("a handler's ends work from other threads, until the call has ended") {
  const Here here;
  std::jthread thread;
  const Method<StreamOf<int>, StreamOf<int>> threaded("threaded");
  here.worker.serve(threaded, [&](Reader<int> in, Writer<int> out) -> Task<void> {
    thread = std::jthread([in = std::move(in), out = std::move(out)]() mutable {
      while (auto number = in.next().wait()) static_cast<void>(out.write(*number).wait());
      CHECK(in.status() == Errc::cancelled);
      CHECK(out.write(0).wait() == Errc::cancelled);
    });
    static_cast<void>(co_await here.worker.sleep(1h));
  });
  {
    auto both = here.client.call(threaded);
    for (int number = 0; number < 300; ++number) ok(both.requests.write(number));
    for (int number = 0; number < 300; ++number) REQUIRE(ok(both.replies.next()) == number);
  }
  thread.join();
}

}  // namespace ferry::testing::methods
