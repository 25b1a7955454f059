#include <algorithm>
#include <future>
#include <random>

#include "tests/support/running_loop.hpp"

namespace ferry::testing {

TEST_CASE("cancel and timeout end a pending future with their own codes") {
  const RunningLoop loop;
  auto pending = loop.never();
  CHECK_FALSE(pending.ready());
  pending.cancel();
  fails(pending.wait(), Errc::cancelled);
  CHECK_FALSE(pending.valid());
  fails(loop.never().timeout(1h).timeout(1ms).timeout(2h), Errc::timed_out);
  ok(loop.sleep(1ms).timeout(std::chrono::hours::max()));
}

TEST_CASE("timers fire in order whichever are cancelled") {
  const RunningLoop loop;
  std::mt19937 random(1);
  std::vector<int> fired;
  auto timers = ok(loop.call([&] {
    const auto start = detail::Clock::now();
    std::vector<Future<void>> all;
    for (int count = 0; count < 500; ++count) {
      const int delay = static_cast<int>(random() % 5000);
      all.push_back(detail::sleep_until(*loop, start + delay * 1us)
                        .then([&fired, delay](const Result<void>& slept) {
                          if (slept) fired.push_back(delay);
                        }));
    }
    for (std::size_t index = 0; index < all.size(); index += 5) all[index].cancel();
    return all;
  }));
  ok(when_all(std::move(timers)));
  CHECK(fired.size() == 400);
  CHECK(std::ranges::is_sorted(fired));
}

TEST_CASE("continuations run on the loop and chain their results") {
  const RunningLoop loop;
  const auto doubled = [](Result<int> number) { return 2 * *number; };
  CHECK(ok(loop.call([] { return 3; }).then(doubled).then(doubled)) == 12);
  CHECK(ok(loop.sleep(0s).then([](const Result<void>&) { return std::this_thread::get_id(); })) ==
        loop.thread());
  const auto thrower = [](const Result<void>&) { throw std::runtime_error("boom"); };
  check_mentions(fails(loop.sleep(0s).then(thrower), Errc::exception), "boom");
  fails(loop.never().then([](Result<void> outcome) { return outcome; }).timeout(1ms),
        Errc::timed_out);
}

TEST_CASE("a continuation runs although its future is dropped") {
  const RunningLoop loop;
  std::promise<void> ran;
  loop.sleep(1ms).then([&ran](const Result<void>&) { ran.set_value(); }).detach();
  CHECK(ran.get_future().wait_for(30s) == std::future_status::ready);
}

TEST_CASE("via hands the continuation to a runner") {
  const RunningLoop loop;
  std::promise<std::function<void()>> handed;
  int seen = 0;
  loop.call([] { return 7; })
      .via([&handed](std::function<void()> call) { handed.set_value(std::move(call)); })
      .then([&seen](Result<int> number) { seen = *number; });
  const auto call = handed.get_future().get();
  CHECK(seen == 0);
  call();
  CHECK(seen == 7);
}

TEST_CASE("a blocking wait on the loop fails and leaves the future valid") {
  const RunningLoop loop;
  ok(loop.sleep(0s).then([&loop](const Result<void>&) {
    auto pending = loop.never();
    fails(pending.wait(), Errc::would_deadlock);
    CHECK(pending.valid());
  }));
}

TEST_CASE("when_all waits for futures of several loops") {
  const RunningLoop first;
  const RunningLoop second;
  auto [number, slept, failed] =
      ok(when_all(first.call([] { return 1; }), second.sleep(2ms), second.never().timeout(1ms)));
  CHECK(slept.ready());
  CHECK(ok(number.wait()) == 1);
  fails(failed.wait(), Errc::timed_out);
  CHECK(ok(when_all(std::vector<Future<int>>())).empty());

  auto [late, later] = ok(when_all(first.never(), second.never()).timeout(1ms));
  fails(late.wait(), Errc::timed_out);
  fails(later.wait(), Errc::timed_out);
}

TEST_CASE("when_any returns the losers alive") {
  const RunningLoop first;
  const RunningLoop second;
  std::vector<Future<void>> racers;
  racers.push_back(first.never());
  racers.push_back(second.never());
  for (int round = 0; round < 100; ++round) {
    racers.push_back(second.sleep(0s));
    auto raced = ok(when_any(std::move(racers)));
    REQUIRE(raced.index == 2);
    racers = std::move(raced.futures);
    racers.pop_back();
  }
  racers[1].cancel();
  auto raced = ok(when_any(std::move(racers)));
  CHECK(raced.index == 1);
  CHECK_FALSE(raced.futures[0].ready());
  fails(when_any(std::vector<Future<int>>()), Errc::invalid_argument);
}

TEST_CASE("futures work after their loop has stopped") {
  RunningLoop loop;
  auto pending = loop.never();
  auto finished = loop.call([] { return 5; });
  loop.stop();
  fails(pending.wait(), Errc::closed);
  CHECK(ok(std::move(finished).then([](Result<int> five) { return *five + 1; })) == 6);
  fails(loop.never().timeout(1h), Errc::closed);
}

TEST_CASE("requests from many threads race completion and the loop's end safely") {
  RunningLoop loop(IdleMode::adaptive);
  std::atomic<int> continuations = 0;
  constexpr int threads = 4;
  constexpr int rounds = 2000;
  {
    std::vector<std::jthread> users;
    users.reserve(threads);
    for (unsigned seed = 0; seed < threads; ++seed) {
      users.emplace_back([&, seed] {
        std::mt19937 random(seed);
        for (int round = 0; round < rounds; ++round) {
          auto future =
              loop.sleep(random() % 20 * 1us).then([&](const Result<void>&) { ++continuations; });
          if (random() % 2 == 0) future = std::move(future).timeout(random() % 20 * 1us);
          if (random() % 2 == 0) future.cancel();
          if (random() % 2 == 0) CHECK(future.wait().ok());
          if (seed == 0 && round == rounds / 2) loop.stop();
        }
      });
    }
  }
  CHECK(continuations == threads * rounds);
}

TEST_CASE("a timer is not missed when its alarm rings in the middle of a turn") {
  const auto loop = ok(detail::Loop::create(detail::Log(LogLevel::off), IdleMode::blocking, 0s));
  loop->bind_to_this_thread();
  const auto due = detail::Clock::now() + 20ms;
  auto sleeping = detail::sleep_until(*loop, due);
  REQUIRE(loop->prepare_to_sleep());
  // The inbox runs after the turn has read the clock, and before it takes the alarm's one signal.
  loop->post([due] { std::this_thread::sleep_until(due + 5ms); });
  loop->progress();
  CHECK(sleeping.ready());
  loop->finish();
}

TEST_CASE("dropping or cancelling a future does not run the inbox") {
  bool ran = false;
  const RunningLoop loop;
  ok(loop.sleep(0s).then([&](const Result<void>&) {
    auto pending = loop.never();
    (*loop).post([&ran] { ran = true; });
    pending.cancel();
    loop.never().detach();
    CHECK_FALSE(ran);
  }));
}

}  // namespace ferry::testing
