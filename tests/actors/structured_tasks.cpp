// Tasks that await blocking work, other tasks, and the awaitables of other libraries.

#include <ferry/blocking.hpp>
#include <ferry/promise.hpp>
#include <ferry/queue.hpp>
#include <filesystem>
#include <fstream>
#include <latch>
#include <thread>

#include "tests/support/pair.hpp"

namespace ferry::testing {
namespace {

void await_stop(const std::stop_token& token) {
  const auto stopped = std::make_shared<std::latch>(1);
  const std::stop_callback callback(token, [stopped] { stopped->count_down(); });
  stopped->wait();
}

/// Work that uses a task's variable after it was told to stop, and then until the test releases it.
struct StubbornWork {
  Future<void> start(const Worker& worker, std::string& variable) {
    return spawn_blocking(worker, [this, &variable](const std::stop_token& token) {
      started.count_down();
      await_stop(token);
      stopped.count_down();
      released.wait();
      variable.assign(100, 'x');
    });
  }

  Task<void> await(const Worker& worker, std::string& variable) {
    static_cast<void>(co_await start(worker, variable));
  }

  std::latch started{1};
  std::latch stopped{1};
  std::latch released{1};
};

/// A task's variable, which reports its value when it is destroyed.
struct ReportedText {
  explicit ReportedText(Promise<std::string> its_report) : report(std::move(its_report)) {}
  ~ReportedText() { report.set(text); }

  Promise<std::string> report;
  std::string text;
};

Task<int> after_sleep(const Worker& worker, Duration span, int value) {
  static_cast<void>(co_await worker.sleep(span));
  co_return value;
}

Task<void> throw_in_child() {
  throw std::runtime_error("boom");
  co_return;
}

Task<Result<int>> pop_in_task(const Queue<int>& queue) { co_return co_await queue.pop(); }

Task<int> nest_scopes(const Worker& worker, int levels, const Promise<void>& bottom, bool stays) {
  if (levels == 0) {
    bottom.set();
    co_return co_await after_sleep(worker, stays ? 1h : 0h, 0);
  }
  const auto below = co_await when_all(nest_scopes(worker, levels - 1, bottom, stays));
  co_return *std::get<0>(below) + 1;
}

/// Gives the suspended coroutine to the test, and counts the calls of `await_resume`.
struct HandOver {
  explicit HandOver(Promise<std::coroutine_handle<>> its_taker) : taker(std::move(its_taker)) {}
  bool await_ready() { return false; }
  void await_suspend(std::coroutine_handle<> frame) { taker.set(frame); }
  int await_resume() { return ++resumptions; }

  Promise<std::coroutine_handle<>> taker;
  int resumptions = 0;
};

/// Suspends as `suspend` says, and gives a reference to its own number.
template <class F>
struct Suspending {
  explicit Suspending(F function) : suspend(function) {}
  Suspending(const Suspending&) = delete;
  bool await_ready() { return false; }
  auto await_suspend(std::coroutine_handle<> frame) { return suspend(frame); }
  int& await_resume() { return number >= 0 ? number : throw std::runtime_error("in resume"); }

  F suspend;
  int number = 1;
};

bool do_not_suspend(std::coroutine_handle<> /*frame*/) { return false; }

struct WithMemberOperator {
  auto operator co_await() const { return Suspending(do_not_suspend); }
};
struct WithFreeOperator {};
auto operator co_await(WithFreeOperator /*awaitable*/) { return Suspending(do_not_suspend); }

std::size_t count_pool_threads() {
  std::size_t count = 0;
  for (const auto& thread : std::filesystem::directory_iterator("/proc/self/task")) {
    std::string name;
    std::ifstream(thread.path() / "comm") >> name;
    count += name == "ferry-pool" ? 1 : 0;
  }
  return count;
}

}  // namespace

TEST_CASE("blocking work gives its value, its error or its exception") {
  const Node node;
  const Worker& worker = node.worker;
  CHECK(ok(spawn_blocking(worker, [own = std::make_unique<int>(3)] { return *own; })) == 3);
  ok(spawn_blocking(worker, [&worker] { return worker.sleep(0s).wait(); }));
  fails(spawn_blocking(worker, []() -> Result<int> { return Error(Errc::refused, "no"); }),
        Errc::refused);
  check_mentions(
      fails(spawn_blocking(worker, [] { throw std::runtime_error("boom"); }), Errc::exception),
      "boom");
}

TEST_CASE("the blocking pool is bounded, withdraws what has not started, and ends idle threads") {
  Node node;
  const auto release = std::make_shared<std::latch>(1);
  const auto all_started = std::make_shared<std::latch>(64);
  const auto late_starts = std::make_shared<std::atomic<int>>(0);
  std::vector<Future<void>> running(64);
  for (Future<void>& work : running) {
    work = spawn_blocking(node.worker, [=] {
      all_started->count_down();
      release->wait();
    });
  }
  all_started->wait();
  const auto queue_one = [&](const Worker& worker) {
    return spawn_blocking(worker, [late_starts] { ++*late_starts; });
  };
  fails(queue_one(node.worker).timeout(1ms), Errc::timed_out);
  const Worker other = ok(node.context.spawn_worker());
  std::vector<Future<void>> queued(16'384);
  for (Future<void>& work : queued) work = queue_one(other);
  fails(queue_one(other), Errc::queue_full);
  CHECK(count_pool_threads() == 64);
  ok(other.clone().close());
  fails(std::move(queued.back()), Errc::closed);
  fails(queue_one(other), Errc::closed);

  release->count_down();
  for (Future<void>& work : running) ok(std::move(work));
  while (count_pool_threads() > 0) ok(node.worker.sleep(20ms));
  CHECK(*late_starts == 0);
  ok(queue_one(node.worker));
}

TEST_CASE("a timeout ends the wait for blocking work at once, and signals it") {
  const Node node;
  const auto work = std::make_shared<StubbornWork>();
  auto future = spawn_blocking(node.worker, [work](const std::stop_token& token) {
    work->started.count_down();
    await_stop(token);
    work->stopped.count_down();
    work->released.wait();
  });
  work->started.wait();
  fails(std::move(future).timeout(1ms), Errc::timed_out);
  work->stopped.wait();
  work->released.count_down();
}

TEST_CASE("a task that is destroyed keeps its variables until its blocking work has ended") {
  const Node observer;
  for (int way = 0; way < 10; ++way) {
    CAPTURE(way);
    const Worker worker = ok(observer.context.spawn_worker());
    StubbornWork work;
    const auto run = [&](Promise<std::string> report) -> Task<void> {
      ReportedText variable(std::move(report));
      std::string& text = variable.text;
      if (way / 2 == 0) static_cast<void>(co_await work.start(worker, text));
      if (way / 2 == 1) static_cast<void>(co_await work.start(observer.worker, text));
      if (way / 2 == 2)
        static_cast<void>(co_await when_all(work.start(worker, text), worker.sleep(1h)));
      if (way / 2 == 3)
        static_cast<void>(co_await when_all(when_all(work.await(worker, text)), worker.sleep(1h)));
      if (way / 2 == 4)
        static_cast<void>(co_await when_any(work.await(worker, text), worker.sleep(1h)));
    };
    auto [report, reported] = make_promise<std::string>(observer.worker);
    auto task = worker.spawn(run, std::move(report));
    work.started.wait();
    ok(worker.block_on(after_sleep, worker.clone(), 1ms, 0));
    way % 2 == 0 ? task.cancel() : ok(worker.clone().close());
    fails(std::move(task), way % 2 == 0 ? Errc::cancelled : Errc::closed);
    work.stopped.wait();
    CHECK_FALSE(reported.ready());
    work.released.count_down();
    CHECK(ok(std::move(reported)) == std::string(100, 'x'));
  }
}

TEST_CASE("when_all runs tasks side by side, and gives each one's result") {
  const Node node;
  const Worker& worker = node.worker;
  const Queue<int> queue(worker, 1);
  auto [popped, thrown, pushed] =
      ok(worker.block_on(when_all(pop_in_task(queue), throw_in_child(), queue.push(5))));
  CHECK(ok(popped) == 5);
  check_mentions(fails(thrown, Errc::exception), "boom");
  ok(pushed);

  const auto push_later = [&]() -> Task<Result<int>> {
    FERRY_CO_TRY(co_await queue.push(6));
    co_return 7;
  };
  std::vector<Task<Result<int>>> tasks;
  tasks.push_back(pop_in_task(queue));
  tasks.push_back(push_later());
  const auto results = ok(worker.block_on(when_all(std::move(tasks))));
  CHECK(ok(results.at(0)) == 6);
  CHECK(ok(results.at(1)) == 7);
  CHECK(ok(worker.block_on(when_all(std::vector<Task<int>>()))).empty());
}

TEST_CASE("when_any gives the first result, and its losers consume nothing") {
  const Node node;
  const Worker& worker = node.worker;
  const auto won = ok(worker.block_on(when_any(after_sleep(worker, 1h, 1), worker.sleep(1ms))));
  CHECK(won.index == 1);
  ok(std::get<1>(won.result));
  fails(ok(worker.block_on(when_any(std::vector<Task<int>>()))).result, Errc::invalid_argument);

  // All three pops become ready in one turn.
  const Queue<int> queue(worker, 3);
  const auto race = [&]() -> Task<Winner<Result<int>>> {
    std::vector<Task<Result<int>>> tasks;
    tasks.reserve(3);
    while (tasks.size() < 3) tasks.push_back(pop_in_task(queue));
    worker.sleep(1ms)
        .then([&](const Result<void>&) {
          for (const int item : {1, 2, 3}) ok(queue.try_push(item));
        })
        .detach();
    co_return co_await when_any(std::move(tasks));
  };
  const auto first = ok(worker.block_on(race));
  CHECK(first.index == 0);
  CHECK(ok(first.result) == 1);
  const auto mixed = ok(worker.block_on(when_any(pop_in_task(queue), queue.pop())));
  CHECK(ok(std::get<0>(mixed.result)) == 3);
  CHECK(ok(queue.try_pop()) == 2);
}

TEST_CASE("when_any returns only when a loser's blocking work has ended") {
  const Node node;
  StubbornWork work;
  auto [promise, future] = make_promise<void>(node.worker);
  std::string text;
  auto race = node.worker.spawn(when_any(work.await(node.worker, text), std::move(future)));
  work.started.wait();
  promise.set();
  work.stopped.wait();
  ok(node.worker.sleep(1ms));
  CHECK_FALSE(race.ready());
  work.released.count_down();
  CHECK(ok(std::move(race)).index == 1);
  CHECK(text.size() == 100);
}

TEST_CASE("children are destroyed before the task that awaits them") {
  const Node node;
  const Worker worker = ok(node.context.spawn_worker());
  auto [report, reported] = make_promise<std::string>(node.worker);
  std::latch started(2);
  const auto child = [&](std::string& log) -> Task<void> {
    const std::shared_ptr<void> on_exit(nullptr, [&log](void* /*none*/) { log += "child "; });
    started.count_down();
    static_cast<void>(co_await node.worker.sleep(1h));
  };
  const auto parent = [&](Promise<std::string> its_report) -> Task<void> {
    ReportedText log(std::move(its_report));
    static_cast<void>(co_await when_all(child(log.text), when_any(child(log.text))));
  };
  auto task = worker.spawn(parent, std::move(report));
  started.wait();
  SUBCASE("cancelled") { fails(std::move(task).timeout(0s), Errc::timed_out); }
  SUBCASE("stopped") { ok(worker.clone().close()); }
  CHECK(ok(std::move(reported)) == "child child ");
}

TEST_CASE("children share the deadline of the task that awaits them") {
  const Node node;
  const auto deadline = detail::Clock::now() + 1h;
  const auto child = []() -> Task<detail::TimePoint> { co_return detail::current_origin.deadline; };
  const auto parent = [&]() -> Task<Result<detail::TimePoint>> {
    detail::current_origin.deadline = deadline;
    co_return std::get<0>(co_await when_all(child()));
  };
  CHECK(ok(node.worker.block_on(parent)) == deadline);
}

TEST_CASE("when_all nests to any depth") {
  const Node node({{"progress", "blocking"}});
  const int levels = thinned_when_slow(20'000, 2'000);
  for (const bool stays : {false, true}) {
    auto [bottom, reached] = make_promise<void>(node.worker);
    auto task = node.worker.spawn(nest_scopes(node.worker, levels, bottom, stays));
    ok(std::move(reached));
    if (stays) {
      fails(std::move(task).timeout(0s), Errc::timed_out);
    } else {
      CHECK(ok(std::move(task)) == levels);
    }
  }
}

TEST_CASE("a task awaits every form of foreign awaitable, and stays on its worker") {
  const Node node;
  std::vector<std::jthread> threads;
  const auto await_all = [&]() -> Task<int> {
    const auto home = std::this_thread::get_id();
    Suspending elsewhere([&](auto frame) { threads.emplace_back([frame] { frame.resume(); }); });
    Suspending inside([](auto frame) { frame.resume(); });
    Suspending by_handle([](auto frame) { return frame; });
    int sum = 0;
    for (int round = 0; round < 20; ++round) sum += co_await elsewhere;
    CHECK(std::this_thread::get_id() == home);
    sum += co_await inside;
    const int& number = co_await by_handle;
    CHECK(&number == &by_handle.number);
    sum += co_await Suspending(do_not_suspend);
    const WithMemberOperator named;
    sum += co_await named;
    sum += co_await WithFreeOperator();
    co_return sum;
  };
  CHECK(ok(node.worker.block_on(await_all)) == 24);
}

TEST_CASE("a foreign awaitable's failure is an exception in the task") {
  const Node node;
  const auto failure_of = [&](auto suspend, int number) {
    const auto await = [&]() -> Task<void> {
      Suspending awaiter(suspend);
      awaiter.number = number;
      co_await awaiter;
    };
    return fails(node.worker.block_on(await), Errc::exception);
  };
  check_mentions(failure_of([](auto) { throw std::runtime_error("in suspend"); }, 1), "in suspend");
  check_mentions(failure_of(do_not_suspend, -1), "in resume");
  check_mentions(failure_of([](auto frame) { frame.destroy(); }, 1), "destroyed its coroutine");
}

TEST_CASE("a task that ends inside a foreign awaitable keeps its variables until that lets go") {
  const Node observer;
  for (int way = 0; way < 4; ++way) {
    CAPTURE(way);
    const Worker worker = ok(observer.context.spawn_worker());
    auto [report, reported] = make_promise<std::string>(observer.worker);
    auto [taker, taken] = make_promise<std::coroutine_handle<>>(observer.worker);
    HandOver awaiter(std::move(taker));
    const auto run = [&awaiter](Promise<std::string> its_report) -> Task<void> {
      ReportedText variable(std::move(its_report));
      co_await awaiter;
      variable.text = "went on";
    };
    auto task = worker.spawn(run, std::move(report));
    const std::coroutine_handle<> frame = ok(std::move(taken));
    way % 2 == 0 ? task.cancel() : ok(worker.clone().close());
    fails(std::move(task), way % 2 == 0 ? Errc::cancelled : Errc::closed);
    CHECK_FALSE(reported.ready());
    way < 2 ? frame.resume() : frame.destroy();
    CHECK(ok(std::move(reported)).empty());
    CHECK(awaiter.resumptions == (way < 2 ? 1 : 0));
  }
}

}  // namespace ferry::testing
