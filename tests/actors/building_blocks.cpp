// Promises, queues and semaphores.

#include <ferry/promise.hpp>
#include <ferry/queue.hpp>
#include <ferry/semaphore.hpp>
#include <thread>

#include "tests/support/pair.hpp"

namespace ferry::testing {
namespace {

/// Keeps a worker busy, so that a test can tell what needs no help from it.
class BusyWorker {
 public:
  explicit BusyWorker(const Worker& worker) {
    static_cast<void>(worker.post([stage = stage_] {
      stage->store(1);
      stage->notify_all();
      stage->wait(1);
    }));
    stage_->wait(0);
  }
  BusyWorker(const BusyWorker&) = delete;
  BusyWorker& operator=(const BusyWorker&) = delete;
  ~BusyWorker() {
    stage_->store(2);
    stage_->notify_all();
  }

 private:
  std::shared_ptr<std::atomic<int>> stage_ = std::make_shared<std::atomic<int>>(0);
};

/// Pops in every way that can be given up, and checks that each producer's items come in order.
Task<int> pop_impatiently(const Worker& worker, const Queue<std::pair<int, int>>& queue) {
  std::array<int, 3> next{};
  for (int round = 0, count = 0;; ++round) {
    if (round % 3 == 0) queue.pop().detach();
    if (round % 7 == 0) static_cast<void>(co_await worker.sleep(0s));
    const auto item = co_await queue.pop().timeout(round % 2 * 20us);
    if (item == Errc::closed) co_return count;
    if (!item) continue;
    CHECK(item->second == next.at(static_cast<std::size_t>(item->first))++);
    ++count;
  }
}

}  // namespace

TEST_CASE("a promise carries one value or error from any thread") {
  const Node node;
  auto [promise, future] = make_promise<std::unique_ptr<int>>(node.worker);
  const std::jthread producer([moved = std::move(promise)] {
    CHECK(moved.set(std::make_unique<int>(7)));
    CHECK_FALSE(moved.set(std::make_unique<int>(8)));
    CHECK_FALSE(moved.is_abandoned());
  });
  CHECK(*ok(std::move(future)) == 7);

  auto nothing = make_promise<void>(node.worker);
  nothing.first.set();
  ok(std::move(nothing.second));
  auto refusal = make_promise<int>(node.worker);
  refusal.first.set(Error(Errc::refused, "not today"));
  check_mentions(fails(std::move(refusal.second), Errc::refused), "not today");
  auto orphan = make_promise<int>(node.worker).second;
  check_mentions(fails(std::move(orphan), Errc::closed), "promise was dropped");
}

TEST_CASE("a promise sees that nobody waits for it any more") {
  Node node;
  auto [promise, future] = make_promise<int>(node.worker);
  CHECK_FALSE(promise.is_abandoned());
  SUBCASE("dropped") { future = {}; }
  SUBCASE("cancelled") {
    future.cancel();
    fails(future.wait(), Errc::cancelled);
  }
  SUBCASE("timed out") { fails(std::exchange(future, {}).timeout(1ms), Errc::timed_out); }
  SUBCASE("stopped") {
    ok(std::move(node.context).shutdown());
    fails(future.wait(), Errc::closed);
  }
  CHECK(promise.is_abandoned());
  CHECK_FALSE(promise.set(1));
}

TEST_CASE("a queue holds its capacity, and serves those who wait in order") {
  const Node node;
  const Queue<int> queue(node.worker, 1);
  auto first = queue.pop();
  auto second = queue.pop();
  for (const int item : {1, 2, 3}) ok(queue.try_push(item));
  CHECK(ok(std::move(second)) == 2);
  CHECK(ok(std::move(first)) == 1);

  CHECK(fails(queue.try_push(4), Errc::queue_full).item == 4);
  CHECK(fails(queue.push(4).timeout(1ms), Errc::timed_out).item == 4);
  for (int round = 0; round < 100; ++round) queue.push(-1).detach();
  auto fourth = queue.push(4);
  auto fifth = queue.push(5);
  auto sixth = queue.push(6);
  CHECK(queue.size() == 1);
  CHECK(ok(queue.pop()) == 3);
  CHECK(ok(queue.try_pop()) == 4);
  ok(std::move(fourth));
  ok(std::move(fifth));

  queue.clone().close();
  CHECK(fails(std::move(sixth), Errc::closed).item == 6);
  fails(queue.try_push(7), Errc::closed);
  CHECK(ok(queue.pop()) == 5);
  fails(queue.pop(), Errc::closed);
  fails(queue.try_pop(), Errc::closed);
  check_mentions(fails(Queue<int>(node.worker, 0).push(1), Errc::invalid_argument), "capacity");
}

TEST_CASE("a dropped pop gives its item back at once and in order, without the worker") {
  const Node node;
  const Queue<int> queue(node.worker, 4);
  const BusyWorker busy(node.worker);
  queue.pop().detach();
  auto served = queue.pop();
  for (const int item : {1, 2, 3, 4}) REQUIRE(queue.push(item).ready());
  auto ready = queue.pop();
  REQUIRE(ready.ready());
  std::move(served).detach();
  std::move(ready).detach();
  for (const int item : {1, 2, 3, 4}) CHECK(ok(queue.try_pop()) == item);
  fails(queue.try_pop(), Errc::not_found);
}

TEST_CASE("a queue ends when its senders, its handles or its worker have gone") {
  Node node;
  auto queue = std::make_unique<Queue<Promise<int>>>(node.worker, 1);
  auto sender = std::make_unique<Queue<Promise<int>>::Sender>(queue->sender());
  SUBCASE("senders") {
    auto [promise, future] = make_promise<int>(node.worker);
    ok(sender->clone().push(std::move(promise)));
    ok(queue->pop()).set(1);
    auto next = queue->pop();
    sender.reset();
    check_mentions(fails(std::move(next), Errc::closed), "last sender");
    CHECK(ok(std::move(future)) == 1);
  }
  SUBCASE("handles") {
    auto [promise, future] = make_promise<int>(node.worker);
    ok(sender->try_push(std::move(promise)));
    auto waiting = sender->push(make_promise<int>(node.worker).first);
    queue.reset();
    CHECK(fails(std::move(waiting), Errc::closed).item.has_value());
    check_mentions(fails(future.wait(), Errc::closed), "promise was dropped");
  }
  SUBCASE("worker") {
    auto next = queue->pop();
    ok(std::move(node.context).shutdown());
    fails(std::move(next), Errc::closed);
    fails(queue->pop(), Errc::closed);
  }
}

TEST_CASE("the number of calls that wait for a queue is bounded") {
  const Node node({}, true);
  const Queue<int> queue(node.worker, 1);
  std::vector<Future<void, PushError<int>>> pushes;
  for (int item = 0; item <= 65'536; ++item) pushes.push_back(queue.push(item));
  CHECK_FALSE(pushes.back().ready());
  CHECK(fails(queue.push(-1), Errc::queue_full).item == -1);
}

TEST_CASE("a queue loses and reorders nothing while threads push and pops are given up") {
  const Node node({{"progress", "blocking"}});
  const Worker other = ok(node.context.spawn_worker());
  constexpr int each = 500;
  for (const Worker* consumer : {&node.worker, &other}) {
    const Queue<std::pair<int, int>> items(node.worker, 2);
    auto count = consumer->spawn(pop_impatiently, consumer->clone(), items.clone());
    std::vector<std::jthread> producers;
    producers.reserve(3);
    for (int id = 0; id < 3; ++id) {
      producers.emplace_back([id, &items] {
        for (int item = 0; item < each; ++item) ok(items.push({id, item}));
      });
    }
    producers.clear();
    items.close();
    CHECK(ok(std::move(count)) == 3 * each);
  }
}

TEST_CASE("a semaphore is fair, and a call that gives up keeps nothing") {
  const Node node;
  const Semaphore semaphore(node.worker, 3);
  check_mentions(fails(semaphore.acquire(4), Errc::invalid_argument), "4 of a semaphore's 3");
  fails(semaphore.try_acquire(4), Errc::invalid_argument);
  Permit held = ok(semaphore.acquire(2));
  CHECK(held.count() == 2);

  auto large = semaphore.acquire(3);
  auto small = semaphore.clone().acquire();
  fails(semaphore.try_acquire(), Errc::refused);
  CHECK(semaphore.available() == 1);
  fails(std::move(large).timeout(1ms), Errc::timed_out);
  CHECK(ok(std::move(small)).count() == 1);
  {
    const BusyWorker busy(node.worker);
    REQUIRE(semaphore.acquire().ready());
    semaphore.acquire(3).detach();
    auto served = semaphore.acquire(3);
    held = {};
    CHECK(semaphore.available() == 0);
    std::move(served).detach();
    held = ok(semaphore.try_acquire(3));
  }
  auto waiting = semaphore.acquire();
  semaphore.close();
  fails(std::move(waiting), Errc::closed);
  held = {};
  fails(semaphore.try_acquire(), Errc::closed);
  CHECK(semaphore.available() == 3);
}

TEST_CASE("a semaphore excludes threads from each other") {
  Node node({{"progress", "blocking"}});
  const Semaphore semaphore(node.worker, 1);
  int count = 0;
  std::vector<std::jthread> threads(4);
  for (std::jthread& thread : threads) {
    thread = std::jthread([&] {
      for (int round = 0; round < 300;) {
        if (round % 5 == 0) semaphore.acquire().detach();
        const auto permit = semaphore.acquire().timeout(round % 2 * 1h).wait();
        if (!permit) continue;
        const int before = count;
        std::this_thread::yield();
        count = before + 1;
        ++round;
      }
    });
  }
  threads.clear();
  CHECK(count == 1200);
  const Permit held = ok(semaphore.try_acquire());
  auto waiting = semaphore.acquire();
  ok(std::move(node.worker).close());
  fails(std::move(waiting), Errc::closed);
}

}  // namespace ferry::testing
