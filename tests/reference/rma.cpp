#include "tests/reference/matrix.hpp"
#include "tests/support/pair.hpp"

namespace ferry::testing {
namespace {

/// Offers a word, and checks that it holds 42 when it is told to look.
void offer_word(Side& side) {
  const Region region = ok(side.worker.allocate_region(8));
  ok(side.peer().send_value("key", ok(region.grant(Rights::write))));
  side.hear();
  CHECK(ok(region.load<std::uint64_t>(0)) == 42);
}

void order_by(Future<void> (Worker::*call)() const) {
  in_both_modes([call](const Options& options) {
    const Node alone(options);
    ok((alone.worker.*call)());

    Pair pair(options, offer_word);
    const RemoteRegion remote = ok(pair.peer().open(ok(pair.peer().recv_value<RegionKey>("key"))));
    const std::uint64_t word = 42;
    auto put = remote.put_copy(0, std::as_bytes(std::span(&word, 1)));
    ok((pair.worker.*call)());
    CHECK(put.ready());
    pair.tell();
    pair.finish();
  });
}

}  // namespace

TEST_CASE("a fence on a worker succeeds in both modes") { order_by(&Worker::fence); }

TEST_CASE("a flush on a worker succeeds in both modes") { order_by(&Worker::flush); }

}  // namespace ferry::testing
