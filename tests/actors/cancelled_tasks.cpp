// What becomes of results and of blocking work when the task that awaits them is destroyed.

#include <latch>
#include <thread>

#include "tests/support/pair.hpp"

namespace ferry::testing {
namespace {

Task<void> sleep_for_ever(const Worker& worker) { static_cast<void>(co_await worker.sleep(1h)); }

Task<void> end_at_once() { co_return; }

}  // namespace

TEST_CASE("a future beside a task keeps its item if the parent is destroyed") {
  const Node node;
  const Worker& worker = node.worker;
  const Queue<int> queue(worker, 1);
  SUBCASE("by a cancel") {
    auto task = worker.spawn(when_all(sleep_for_ever(worker), queue.pop()));
    ok(queue.try_push(1));
    ok(worker.sleep(5ms));
    fails(std::move(task).timeout(0s), Errc::timed_out);
  }
  SUBCASE("by losing a race") {
    auto stop = make_promise<void>(worker);
    auto race = worker.spawn(
        when_any(when_any(queue.pop(), sleep_for_ever(worker)), std::move(stop.second)));
    ok(worker.sleep(5ms).then([&](const Result<void>& /*slept*/) {
      ok(queue.try_push(1));
      stop.first.set();
    }));
    CHECK(ok(std::move(race)).index == 1);
  }
  CHECK(ok(queue.pop().timeout(5s)) == 1);
}

TEST_CASE("when_any waits for blocking work, even if the winner ends in its first step") {
  const Node node;
  std::latch started(1);
  std::atomic<bool> returned = false;
  auto work = spawn_blocking(node.worker, [&](const std::stop_token& token) {
    started.count_down();
    while (!token.stop_requested()) std::this_thread::yield();
    returned = true;
  });
  started.wait();
  CHECK(ok(node.worker.block_on(when_any(end_at_once(), std::move(work)))).index == 0);
  CHECK(returned);
}

TEST_CASE("what blocking work returns is destroyed before the variables of a cancelled task") {
  const Node node;
  const Worker& worker = node.worker;
  for (int round = 0; round < 200; ++round) {
    const Queue<char> order(worker, 2);
    const auto reporting = [&order](char letter) {
      return std::shared_ptr<void>(
          nullptr, [sender = std::make_shared<Queue<char>>(order.clone()), letter](void* /*none*/) {
            static_cast<void>(sender->try_push(letter));
          });
    };
    std::atomic<int> step = 0;
    const auto run = [&]() -> Task<void> {
      const auto variable = reporting('v');
      static_cast<void>(co_await spawn_blocking(worker, [&] {
        for (step = 1; step != 2;) std::this_thread::yield();
        return reporting('r');
      }));
    };
    auto task = worker.spawn(run);
    while (step != 1) std::this_thread::yield();
    step = 2;
    task.cancel();
    static_cast<void>(task.wait());
    CHECK(ok(order.pop()) == 'r');
    CHECK(ok(order.pop()) == 'v');
  }
}

}  // namespace ferry::testing
