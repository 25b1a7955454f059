// Counts primes with three worker processes, which are killed as they go. A supervisor starts each
// again, and a job whose worker has died goes back in the queue.

#include <deque>
#include <ferry/actor.hpp>
#include <iostream>

#include "child.hpp"

namespace {

using namespace std::chrono_literals;

constexpr int workers = 3;
constexpr std::int32_t jobs = 200;
constexpr std::int32_t numbers_per_job = 10'000;
constexpr int jobs_between_kills = 40;

using Counter = ferry::TypedActor<caf::result<std::int32_t>(std::int32_t)>;

bool is_prime(std::int32_t number) {
  for (std::int32_t divisor = 2; divisor * divisor <= number; ++divisor) {
    if (number % divisor == 0) return false;
  }
  return number > 1;
}

Counter::behavior_type counter(std::int32_t length) {
  return {[length](std::int32_t first) {
    std::int32_t primes = 0;
    for (std::int32_t number = first; number < first + length; ++number)
      primes += is_prime(number) ? 1 : 0;
    return primes;
  }};
}

/// A worker process offers a counter, until the farm has gone.
void work_for(const std::string& address) {
  const auto context = ferry::Context::create().expect("start ferry");
  const auto worker = context.local_worker().expect("make a local worker");
  ferry::publish(context, "counter", ferry::spawn(context, counter, numbers_per_job))
      .expect("publish");
  const auto farm = worker.connect(address).wait().expect("reach the farm");
  static_cast<void>(farm.recv("never sent").wait());
}

/// All of it runs on one worker, so nothing here needs a lock.
class Farm {
 public:
  explicit Farm(ferry::Worker worker) : worker_(std::move(worker)) {
    for (std::int32_t job = 0; job < jobs; ++job) queue_.push_back(job * numbers_per_job);
  }

  ferry::Task<ferry::Result<void>> run() {
    ferry::SupervisorSpec spec{.max_restarts = 20};
    for (std::size_t slot = 0; slot < workers; ++slot) {
      spec.children.push_back(
          {.name = "worker " + std::to_string(slot), .start = [this, slot] { return hire(slot); }});
    }
    auto starting = ferry::spawn_supervisor(worker_, spec);
    FERRY_CO_TRY(const caf::actor supervisor, co_await starting);
    // A supervisor that has given up fails the request.
    while (finished_ < jobs) {
      FERRY_CO_TRY(co_await worker_.sleep(10ms));
      FERRY_CO_TRY(co_await ferry::children_of(worker_, supervisor));
    }
    std::cout << primes_ << " primes in " << finished_ << " jobs, with " << killed_
              << " workers killed\n";
    co_return {};
  }

 private:
  /// Starts a process, and gives the supervisor its counter to watch.
  ferry::Task<ferry::Result<Counter>> hire(std::size_t slot) {
    FERRY_CO_TRY(const auto listener, co_await worker_.listen("127.0.0.1:0"));
    processes_.at(slot).emplace(std::vector{listener.address()});
    FERRY_CO_TRY(const auto peer, co_await listener.accept().timeout(10s));
    FERRY_CO_TRY(const Counter hand, co_await ferry::lookup<Counter>(peer, "counter"));
    worker_.spawn(&Farm::feed, this, hand, slot).detach();
    co_return hand;
  }

  ferry::Task<void> feed(Counter hand, std::size_t slot) {
    while (!queue_.empty()) {
      const std::int32_t job = queue_.front();
      queue_.pop_front();
      auto counting = ferry::request<std::int32_t>(worker_, hand, job);
      if (auto& process = processes_.at(slot); process && ++handed_out_ % jobs_between_kills == 0) {
        process->kill();
        ++killed_;
      }
      const auto primes = co_await counting;
      if (!primes) co_return queue_.push_back(job);
      primes_ += *primes;
      ++finished_;
    }
  }

  ferry::Worker worker_;
  std::array<std::optional<Child>, workers> processes_;
  std::deque<std::int32_t> queue_;
  int handed_out_ = 0;
  int finished_ = 0;
  int killed_ = 0;
  int primes_ = 0;
};

}  // namespace

int main(int argc, char** argv) {
  if (argc == 2) {
    work_for(argv[1]);
    return 0;
  }
  auto context = ferry::Context::create().expect("start ferry");
  const auto worker = context.local_worker().expect("make a local worker");
  Farm farm(worker.clone());
  worker.block_on(&Farm::run, &farm).expect("run the farm");
  // The supervisor refers to the farm, so it stops first.
  std::move(context).shutdown().expect("shut down");
}
