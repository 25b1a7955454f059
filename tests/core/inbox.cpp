#include <future>

#include "tests/support/running_loop.hpp"

namespace ferry::testing {
namespace {

/// A loan begins just after the wait that has earned it, so this tries for a moment.
bool try_borrowing(detail::Loop& loop) {
  for (int attempt = 0; attempt < 100; ++attempt, std::this_thread::yield()) {
    const detail::Executor::Borrowed borrowed(loop);
    if (!borrowed) continue;
    CHECK(loop.can_call());
    std::thread([&loop] {
      CHECK_FALSE(static_cast<bool>(detail::Executor::Borrowed(loop)));
    }).join();
    return true;
  }
  return false;
}

}  // namespace

TEST_CASE("a thread that posts faster than a loop runs is held back") {
  constexpr int jobs = 200'000;
  const RunningLoop loop;
  std::atomic<int> run = 0;
  int most_waiting = 0;
  bool in_order = true;
  for (int posted = 0; posted < jobs; ++posted) {
    // The work is in the ready queue, and takes more from the inbox as a task's send does.
    (*loop).post([&, posted] {
      (*loop).defer([&, posted] {
        in_order &= (*loop).enter() && run++ == posted;
        for (const auto until = detail::Clock::now() + 5us; detail::Clock::now() < until;) {
        }
      });
    });
    most_waiting = std::max(most_waiting, posted - run);
  }
  while (run < jobs) ok(loop.sleep(1ms));
  CHECK(in_order);
  CHECK(most_waiting < jobs / 4);
}

TEST_CASE("a loop that waits for the thread that posts does not stop it") {
  constexpr int jobs = 30'000;
  const RunningLoop loop;
  std::promise<void> all_posted;
  (*loop).post([posted = all_posted.get_future()] { posted.wait(); });
  int run = 0;
  int run_before_timer = 0;
  auto timer = loop.sleep(0s).then([&](const Result<void>&) { run_before_timer = run; });
  for (int posted = 0; posted < jobs; ++posted) (*loop).post([&run] { ++run; });
  all_posted.set_value();
  ok(std::move(timer));
  CHECK(run_before_timer < jobs);
  CHECK(ok(loop.call([&run] { return run; })) == jobs);
}

TEST_CASE("two loops that flood each other both finish") {
  constexpr int jobs = 30'000;
  const RunningLoop first;
  const RunningLoop second;
  std::atomic<int> run = 0;
  const auto flood = [&run](const RunningLoop& from, const RunningLoop& to) {
    return from.call([&run, &to] {
      for (int posted = 0; posted < jobs; ++posted) (*to).post([&run] { ++run; });
      return true;
    });
  };
  ok(when_all(flood(first, second), flood(second, first)));
  ok(when_all(first.sleep(0s), second.sleep(0s)));
  CHECK(run == 2 * jobs);
}

TEST_CASE("an idle loop is lent to a thread that keeps waiting, and taken back for a job") {
  const RunningLoop loop(IdleMode::adaptive);
  ok(loop.call([&loop] {
    (*loop).allow_loans();
    return true;
  }));
  const auto this_thread = [] { return std::this_thread::get_id(); };
  for (int loans = 0; loans < 3;) {
    CHECK(ok(loop.call(this_thread)) == loop.thread());
    if (!try_borrowing(*loop)) continue;
    ++loans;
    CHECK_FALSE((*loop).is_current());
  }
  CHECK(ok(loop.call(this_thread)) == loop.thread());
}

}  // namespace ferry::testing
