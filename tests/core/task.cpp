#include <future>
#include <latch>

#include "tests/support/running_loop.hpp"

namespace ferry::testing {
namespace {

Task<int> one() { co_return 1; }

Task<int> depth(int levels) {
  if (levels == 0) co_return 0;
  const int below = co_await depth(levels - 1);
  co_return below + 1;
}

Task<void> throw_later(const RunningLoop& loop) {
  static_cast<void>(co_await loop.sleep(0s));
  throw std::runtime_error("boom");
}

}  // namespace

TEST_CASE("a task starts only when it is spawned or awaited") {
  const RunningLoop loop;
  bool started = false;
  const auto start = [&started]() -> Task<void> {
    started = true;
    co_return;
  };
  static_cast<void>(start());
  CHECK_FALSE(started);
  ok(loop.spawn(start));
  CHECK(started);
}

TEST_CASE("spawn keeps the callable and its arguments alive") {
  const RunningLoop loop;
  auto joiner = [&loop, prefix = std::string(100, 'a')](const std::string& suffix,
                                                        Buffer more) -> Task<std::string> {
    static_cast<void>(co_await loop.sleep(1ms));
    co_return prefix + suffix + std::string(more.text());
  };
  auto joined = loop.spawn(std::move(joiner), std::string(100, 'b'), Buffer::copy_of("c"));
  CHECK(ok(joined.wait()) == std::string(100, 'a') + std::string(100, 'b') + "c");
}

TEST_CASE("neither long loops nor deep nesting grow the stack") {
  const RunningLoop loop;
  const auto count = []() -> Task<int> {
    int total = 0;
    for (int round = 0; round < 300'000; ++round) total += co_await one();
    co_return total;
  };
  CHECK(ok(loop.spawn(count)) == 300'000);
  CHECK(ok(loop.spawn(depth, 200'000)) == 200'000);
}

TEST_CASE("a task whose awaits are always ready does not starve the loop") {
  const RunningLoop loop;
  bool stop = false;
  const auto spin = [&]() -> Task<void> {
    while (!stop) static_cast<void>(co_await detail::ready_future<void>(*loop));
  };
  auto spinning = loop.spawn(spin);
  ok(loop.sleep(1ms).then([&stop](const Result<void>&) { stop = true; }));
  ok(spinning.wait());
}

TEST_CASE("a task resumes on its own loop after another loop's future") {
  const RunningLoop home;
  const RunningLoop other;
  const auto travel = [&]() -> Task<Result<int>> {
    int at_home = 0;
    for (int round = 0; round < 1000; ++round) {
      FERRY_CO_TRY(co_await other.sleep(0s));
      at_home += std::this_thread::get_id() == home.thread() ? 1 : 0;
    }
    co_return at_home;
  };
  CHECK(ok(home.spawn(travel)) == 1000);
}

TEST_CASE("an exception reaches the awaiting task and otherwise fails only its own") {
  const RunningLoop loop;
  const auto catcher = [&loop]() -> Task<std::string> {
    std::string caught;
    try {
      co_await throw_later(loop);
    } catch (const std::runtime_error& thrown) {
      caught = thrown.what();
    }
    co_return caught;
  };
  check_mentions(fails(loop.spawn(throw_later, std::cref(loop)), Errc::exception), "boom");
  CHECK(ok(loop.spawn(catcher)) == "boom");
}

TEST_CASE("cancelling destroys a task where it waits") {
  const RunningLoop loop;
  const RunningLoop other;
  for (const RunningLoop* awaited : {&loop, &other}) {
    const auto held = std::make_shared<int>();
    std::promise<void> started;
    const auto wait = [&](std::shared_ptr<int> /*in_frame*/)
        -> Task<void> {  // NOLINT(performance-unnecessary-value-param)
      started.set_value();
      static_cast<void>(co_await awaited->never());
      FAIL_CHECK("a cancelled task went on");
    };
    auto task = loop.spawn(wait, held);
    started.get_future().wait();
    task.cancel();
    fails(task.wait(), Errc::cancelled);
    CHECK(held.use_count() == 1);
  }
}

TEST_CASE("stopping fails pending awaits and then destroys the frames") {
  RunningLoop loop;
  const RunningLoop other;
  std::promise<void> started;
  std::optional<Errc> seen;
  const auto stubborn = [&]() -> Task<void> {
    started.set_value();
    const auto slept = co_await loop.never();
    seen = slept.error().code();
    static_cast<void>(co_await other.never());
  };
  auto task = loop.spawn(stubborn);
  started.get_future().wait();
  loop.stop();
  CHECK(seen == Errc::closed);
  fails(task.wait(), Errc::closed);
  fails(loop.spawn(one), Errc::closed);
}

TEST_CASE("a task can await the loser of a race that ran on another loop") {
  const RunningLoop home;
  const RunningLoop other;
  const auto race = [&]() -> Task<Result<void>> {
    // The race runs on the other loop only if the winner is not ready when it begins.
    std::latch has_begun(1);
    auto winner = other.call([&has_begun]() -> Result<void> {
      has_begun.wait();
      return {};
    });
    auto loser = home.sleep(20ms);
    auto racing = when_any(std::move(winner), std::move(loser));
    has_begun.count_down();
    // Holding the loop leaves the other loop's request to watch the loser in the inbox.
    while (!racing.ready()) std::this_thread::yield();
    FERRY_CO_TRY(auto raced, co_await racing);
    co_return co_await std::get<1>(raced.futures);
  };
  ok(home.spawn(race));
}

}  // namespace ferry::testing
