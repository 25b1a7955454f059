// Chains that are far deeper than a stack could be.

#include "tests/support/running_loop.hpp"

namespace ferry::testing {
namespace {

constexpr int chain_length = 200'000;

/// Checks that frames are destroyed from the innermost outwards.
struct Level {
  Level(int& destroyed, int height) : count(destroyed), expected(height) {}
  Level(const Level&) = delete;
  Level& operator=(const Level&) = delete;
  ~Level() { count += count == expected ? 1 : 0; }
  int& count;
  int expected;
};

Task<void> descend(const RunningLoop& loop, int height, int& destroyed, std::atomic<bool>& bottom) {
  const Level level(destroyed, height);
  if (height > 0) co_return co_await descend(loop, height - 1, destroyed, bottom);
  bottom = true;
  const auto woken = co_await loop.never();
  CHECK_FALSE(woken);
}

Task<void> wrap_task(Task<void> inner) { co_await std::move(inner); }
Task<void> hold_token(std::shared_ptr<int> token) {
  ++*token;
  co_return;
}

Future<void> chain_of_continuations(const RunningLoop& loop) {
  auto future = loop.never();
  for (int link = 0; link < chain_length; link += 3) {
    future = when_all(std::move(future).then([](Result<void> outcome) {
               return outcome;
             })).then([](auto all) { return all ? std::get<0>(*all).wait() : all.error(); });
  }
  return future;
}

}  // namespace

TEST_CASE("a deep chain of continuations can be cancelled, timed out and dropped") {
  const RunningLoop loop;
  auto cancelled = chain_of_continuations(loop);
  cancelled.cancel();
  fails(cancelled.wait(), Errc::cancelled);
  fails(chain_of_continuations(loop).timeout(1ms), Errc::timed_out);
  chain_of_continuations(loop).detach();
}

TEST_CASE("a deep chain of awaited tasks is destroyed from its innermost frame") {
  RunningLoop loop;
  int destroyed = 0;
  std::atomic<bool> bottom = false;
  auto task = loop.spawn([&] { return descend(loop, chain_length, destroyed, bottom); });
  while (!bottom) ok(loop.sleep(1ms));
  SUBCASE("by a cancel") {
    task.cancel();
    fails(task.wait(), Errc::cancelled);
  }
  SUBCASE("by its worker's end") {
    loop.stop();
    fails(task.wait(), Errc::closed);
  }
  CHECK(destroyed == chain_length + 1);
}

TEST_CASE("a deep chain of tasks that never started can be dropped") {
  const auto token = std::make_shared<int>(0);
  {
    auto task = hold_token(token);
    for (int link = 0; link < chain_length; ++link) task = wrap_task(std::move(task));
  }
  CHECK(token.use_count() == 1);
  CHECK(*token == 0);
}

}  // namespace ferry::testing
