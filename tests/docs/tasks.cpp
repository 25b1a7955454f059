// The code in docs/tasks.md, and the client in docs/connections.md, word for word.

#include <unistd.h>

#include <ferry/blocking.hpp>
#include <ferry/client.hpp>
#include <ferry/ferry.hpp>
#include <ferry/promise.hpp>
#include <ferry/queue.hpp>
#include <ferry/semaphore.hpp>
#include <iostream>

using namespace std::chrono_literals;

namespace snippets {

struct Sum {
  std::vector<int> numbers;
  ferry::Promise<int> result;
};

ferry::Task<ferry::Result<int>> add_up(const ferry::Worker& worker, const ferry::Queue<Sum>& sums) {
  auto [promise, future] = ferry::make_promise<int>(worker);
  Sum sum{{1, 2, 3}, std::move(promise)};
  FERRY_CO_TRY(co_await sums.push(std::move(sum)));
  co_return co_await std::move(future).timeout(1s);
}

void on_a_thread_of_your_own(const ferry::Queue<Sum>& sums) {
  while (auto sum = sums.pop().wait()) {
    int total = 0;
    for (const int number : sum->numbers) total += number;
    sum->result.set(total);
  }
}

ferry::Task<ferry::Result<int>> sync_file(const ferry::Worker& worker, const ferry::Semaphore& disk,
                                          int file) {
  FERRY_CO_TRY(const ferry::Permit permit, co_await disk.acquire());
  co_return co_await ferry::spawn_blocking(worker, [&] { return ::fsync(file); });
}

ferry::Task<ferry::Result<ferry::Buffer>> look_up(const ferry::Client& client, ferry::Bytes key) {
  FERRY_CO_TRY(const ferry::Endpoint peer, co_await client.endpoint());
  co_return co_await peer.call("look up", std::move(key));
}

ferry::Task<void> look_up_twice(const ferry::Worker& worker, const ferry::Client& east,
                                const ferry::Client& west, const ferry::Bytes& key) {
  auto [first, second] = co_await ferry::when_all(look_up(east, key), look_up(west, key));
  if (first && second) std::cout << first->text() << second->text();

  auto won = co_await ferry::when_any(look_up(east, key), worker.sleep(50ms));
  if (won.index == 0) std::cout << std::get<0>(won.result);
}

}  // namespace snippets
