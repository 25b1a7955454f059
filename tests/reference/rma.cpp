#include <csignal>

#include "tests/reference/matrix.hpp"
#include "tests/support/pair.hpp"

namespace ferry::testing {
namespace {

/// Large enough that a message which is sent later would pass it.
constexpr std::size_t put_size = 2 * mib;

/// Offers a region of its own memory, which a peer cannot map. Checks that the region holds the
/// pattern when it is told to look.
void offer_region(Side& side) {
  const Region region = side.worker.expose(ok(Buffer::allocate(put_size)));
  ok(side.peer().send_value("key", ok(region.grant(Rights::write))));
  const auto look = [&]() -> Task<Result<Buffer>> {
    FERRY_CO_TRY(co_await side.peer().recv("look"));
    FERRY_CO_TRY(Buffer seen, Buffer::allocate(put_size));
    FERRY_CO_TRY(region.read(0, seen.bytes()));
    co_return std::move(seen);
  };
  const Buffer seen = ok(side.worker.spawn(look));
  CHECK(has_pattern(seen.bytes(), put_size));
}

/// Makes a put and then the call, while the owner is stopped. An owner that serves the put cannot
/// have finished it then, so a call that does not wait for it is seen to be done too early.
template <class Then>
void order_by(Future<void> (Worker::*call)() const, Then then) {
  in_both_modes([call, then](const Options& options) {
    const Node alone(options);
    ok((alone.worker.*call)());

    Pair pair(options, offer_region);
    const RemoteRegion remote = ok(pair.peer().open(ok(pair.peer().recv_value<RegionKey>("key"))));
    pair.process().signal(SIGSTOP);
    auto put = remote.put(0, pattern(put_size));
    auto ordered = (pair.worker.*call)();
    ok(pair.worker.sleep(20ms));
    if (remote.why_served()) CHECK_FALSE(ordered.ready());
    then(pair, ordered);
    CHECK(put.ready());
    ok(put.wait());
    pair.finish();
  });
}

}  // namespace

TEST_CASE("a fence on a worker keeps a later message behind a put in both modes") {
  order_by(&Worker::fence, [](Pair& pair, Future<void>& fenced) {
    auto sending = pair.peer().send_copy("look", "");
    pair.process().signal(SIGCONT);
    ok(fenced.wait());
    ok(sending.wait());
  });
}

TEST_CASE("a flush on a worker waits for a put in both modes") {
  order_by(&Worker::flush, [](Pair& pair, Future<void>& flushed) {
    pair.process().signal(SIGCONT);
    ok(flushed.wait());
    ok(pair.peer().send_copy("look", ""));
  });
}

}  // namespace ferry::testing
