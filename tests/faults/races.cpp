#include <csignal>
#include <mutex>
#include <random>
#include <thread>

#include "tests/support/pair.hpp"

namespace ferry::testing {

TEST_CASE("a hundred thousand cancels that race an arrival lose and reorder nothing") {
  const Pair pair(each_link(), echo);
  const auto race = [&pair]() -> Task<Result<std::array<int, 2>>> {
    std::mt19937 random(1);
    std::array<int, 2> wins{};
    // In turns of the loop. It follows the round trip, so that both sides keep winning.
    std::uint64_t patience = 1;
    for (std::uint64_t index = 0; index < thinned_when_slow(100'000U, 2'000U); ++index) {
      const std::size_t size = index % 500 == 0 ? 70 * kib : 8;
      auto receiving = pair.peer().recv(1);
      pair.peer().send(1, pattern(size, index)).detach();
      for (std::uint64_t turns = random() % (2 * patience); turns > 0 && !receiving.ready();
           --turns)
        FERRY_CO_TRY(co_await pair.worker.sleep(0s));
      receiving.cancel();
      auto outcome = co_await receiving;
      ++wins.at(outcome ? 0 : 1);
      patience = outcome ? std::max<std::uint64_t>(patience - 1, 1)
                         : std::min<std::uint64_t>(patience + 1, 32);
      if (!outcome) {
        CHECK(outcome.error().code() == Errc::cancelled);
        outcome = co_await pair.peer().recv(1);
      }
      if (!has_pattern(ok(std::move(outcome)), size, index))
        co_return Error(Errc::wrong_type, "order");
    }
    co_return wins;
  };
  const auto [arrivals, cancels] = ok(pair.worker.block_on(race));
  CHECK((arrivals > 0 && cancels > 0));
}

TEST_CASE("eight threads share an endpoint while its peer restarts") {
  Pair pair(each_link({{"log_level", "off"}}), echo);
  std::mutex mutex;
  Endpoint current = pair.take_peer();
  std::atomic<int> echoes = 0;
  std::atomic<int> wrong = 0;
  const auto talk = [&](const std::stop_token& stop, std::uint64_t tag) {
    for (std::uint64_t round = 0; !stop.stop_requested(); ++round) {
      std::unique_lock lock(mutex);
      const Endpoint peer = current.clone();
      lock.unlock();
      const std::size_t size = round % 8 == 0 ? 100 * kib : 16;
      const auto sent = peer.send(tag, pattern(size, round)).wait();
      if (!sent) {
        wrong += has_pattern(sent.error().buffer.bytes(), size, round) ? 0 : 1;
        continue;
      }
      const auto back = peer.recv(tag).wait();
      wrong +=
          (back ? has_pattern(*back, size, round) : back.error().code() == Errc::peer_lost) ? 0 : 1;
      echoes += back ? 1 : 0;
      echoes.notify_one();
    }
  };
  std::vector<std::jthread> threads;
  threads.reserve(8);
  for (std::uint64_t tag = 0; tag < 8; ++tag) threads.emplace_back(talk, tag);
  for (int restart = 0; restart < thinned_when_slow(20, 3); ++restart) {
    for (int seen = echoes, goal = seen + 200; seen < goal; seen = echoes) echoes.wait(seen);
    pair.processes.back()->signal(SIGKILL);
    pair.add(echo);
    const std::lock_guard lock(mutex);
    current = pair.take_peer();
  }
  threads.clear();
  CHECK(wrong == 0);
}

}  // namespace ferry::testing
