// A timeout against an operation that ignores requests to cancel, as a transfer under way does.

#include "ferry/detail/map_future.hpp"
#include "tests/support/running_loop.hpp"

namespace ferry::testing {
namespace {

/// Has moved each of the first `moves` times that it is looked at. Its result is how often it was.
class FakeTransfer final : public detail::Operation<std::uint64_t> {
 public:
  FakeTransfer(detail::Executor& executor, std::uint64_t moves)
      : Operation(executor), moves_(moves) {}

 private:
  [[nodiscard]] std::uint64_t progress() const noexcept override {
    return std::min(++looks_, moves_);
  }
  void on_stalled() noexcept override { complete(looks_); }

  std::uint64_t moves_;
  mutable std::uint64_t looks_ = 0;
};

Future<std::uint64_t> fake_transfer(const RunningLoop& loop, std::uint64_t moves) {
  return detail::launch<FakeTransfer>(*loop, [](FakeTransfer&) {}, moves);
}

}  // namespace

TEST_CASE("a timeout ends a transfer once it has stood still for a whole period") {
  const RunningLoop loop;
  const auto start = detail::Clock::now();
  CHECK(ok(fake_transfer(loop, 0).timeout(1ms)) == 1);
  CHECK(detail::Clock::now() - start >= 100ms);
  CHECK(ok(fake_transfer(loop, 3).timeout(1ms)) == 4);
}

TEST_CASE("a cancel alone leaves a transfer running, and a later timeout still ends it") {
  const RunningLoop loop;
  auto transfer = fake_transfer(loop, 0).then([](Result<std::uint64_t> looks) { return looks; });
  transfer.cancel();
  ok(loop.sleep(250ms));
  CHECK_FALSE(transfer.ready());
  CHECK(ok(std::move(transfer).timeout(1ms)) == 1);
}

TEST_CASE("a timeout reaches a stalled transfer through the futures made from it") {
  const RunningLoop loop;
  const RunningLoop other;
  auto mapped = detail::map_future(fake_transfer(other, 1), [](auto looks) { return looks; });
  auto both = ok(when_all(fake_transfer(loop, 0), std::move(mapped)).timeout(1ms));
  CHECK(ok(std::move(std::get<0>(both))) == 1);
  CHECK(ok(std::move(std::get<1>(both))) == 2);
}

}  // namespace ferry::testing
