// Collectives beside each other, from several threads, and beside other traffic.

#include <algorithm>
#include <thread>

#include "tests/support/collectives.hpp"

namespace ferry::testing {
namespace {

/// Trials of all kinds, in which each is followed by one of another size.
std::vector<Trial> mixed_trials(std::size_t count) {
  const std::array kinds{every_trial(small_size), every_trial(90 * kib), every_trial(medium_size)};
  std::vector<Trial> trials;
  for (std::uint32_t index = 0; index < count; ++index) {
    const std::vector<Trial>& kind = kinds.at(index % kinds.size());
    trials.push_back(kind[(index + index / kind.size()) % kind.size()]);
    trials.back().seed = index;
  }
  return trials;
}

Task<std::vector<std::pair<RankCall, Returned>>> await_each(const Group* group,
                                                            std::vector<Trial> trials) {
  std::vector<std::pair<RankCall, Returned>> ended;
  for (const Trial& trial : trials) {
    RankCall call(*group, trial);
    auto returned = co_await call.future;
    if (returned) ended.emplace_back(std::move(call), std::move(*returned));
  }
  co_return ended;
}

/// Sends until the receiver's budget and then the send queue are full. Returns the number of sends.
int fill_towards(const Group& group, int to) {
  ok(group.endpoint(to));
  int sent = 0;
  while (group.send(to, 1, pattern(8 * kib)).timeout(10ms).wait()) ++sent;
  for (int more = 0; more < 2; ++more, ++sent) group.send(to, 1, pattern(mib)).detach();
  fails(group.send(to, 1, pattern(mib)), Errc::queue_full);
  return sent;
}

}  // namespace

TEST_CASE("many collectives are in flight at once") {
  const Ranks ranks(5, shm_and_tcp());
  const std::vector<Trial> trials = mixed_trials(thinned_when_slow<std::size_t>(150, 36));
  // Each rank makes all its calls before the next makes any, and the last calls are awaited first.
  std::vector<RankCall> calls;
  for (const int rank : {3, 0, 4, 2, 1}) {
    for (const Trial& trial : trials) calls.emplace_back(ranks[rank], trial);
  }
  std::ranges::reverse(calls);
  finish_all(std::move(calls));
}

TEST_CASE("a collective whose future is dropped still runs") {
  const Ranks ranks(3);
  for (const std::size_t bytes : {small_size, medium_size, large_size}) {
    const Trial sum{Collective::all_reduce, bytes};
    const Trial spread{.collective = Collective::broadcast, .bytes = bytes, .as_buffer = true};
    ranks[0].barrier().detach();
    ranks[0].broadcast(0, pattern(bytes)).detach();
    RankCall own(ranks[0], sum);
    const auto others = std::span(ranks.groups).subspan(1);
    for (const Trial& trial : {Trial{Collective::barrier}, spread, sum}) run_trial(others, trial);
    ok(own.finish());
  }
}

TEST_CASE("collectives are called from threads and from tasks") {
  const Ranks ranks(4);
  const std::vector<Trial> trials = mixed_trials(thinned_when_slow<std::size_t>(54, 18));
  std::vector<Future<std::vector<std::pair<RankCall, Returned>>>> tasks;
  // Rank 1's task runs on a worker that is not its own.
  for (const int rank : {0, 1})
    tasks.push_back(ranks[0].worker().spawn(await_each, &ranks[rank], trials));
  std::array<std::vector<RankCall>, 2> calls;
  std::thread caller([&] {
    for (const Trial& trial : trials) calls[0].emplace_back(ranks[2], trial);
  });
  for (const Trial& trial : trials)
    std::thread([&] { calls[1].emplace_back(ranks[3], trial); }).join();
  caller.join();
  for (std::vector<RankCall>& each : calls) finish_all(std::move(each));
  for (auto& task : tasks) {
    const auto ended = ok(task.wait());
    CHECK(ended.size() == trials.size());
    for (const auto& [call, returned] : ended) ok(call.check(returned));
  }
}

TEST_CASE("tasks on workers that spin run one collective after another, also after a mismatch") {
  using enum Collective;
  const std::array usual{Trial{barrier}, Trial{all_reduce, 4}, Trial{all_reduce, 8 * kib},
                         Trial{all_reduce}, Trial{reduce_scatter, large_size}};
  const auto disagree_at = [](std::size_t index) { return index % 7 == 6; };
  for (const int size : {2, 5}) {
    const Ranks ranks(size, {{"progress", "adaptive"}, {"shm_ring_size", "512K"}});
    std::vector<Future<std::vector<std::pair<RankCall, Returned>>>> tasks;
    for (const Group& group : ranks.groups) {
      std::vector<Trial> trials;
      for (std::uint32_t index = 0; index < 36; ++index) {
        const bool is_odd = disagree_at(index) && group.rank() == size - 1;
        trials.push_back(usual.at((index + (is_odd ? 1 : 0)) % usual.size()));
        trials.back().seed = index;
      }
      tasks.push_back(group.worker().spawn(await_each, &group, trials));
    }
    for (auto& task : tasks) {
      for (std::size_t index = 0; const auto& [call, returned] : ok(task.wait())) {
        const Result<void> status = call.check(returned);
        CHECK_MESSAGE((disagree_at(index++) ? status == Errc::invalid_argument : status.ok()),
                      status);
      }
    }
  }
}

TEST_CASE("collectives pass messages that have filled the budgets and the send queues") {
  Options options = shm_and_tcp();
  options.insert(options.end(), {{"receive_budget", "256K"}, {"send_queue_length", "2"}});
  const Ranks ranks(3, options, Ranks::Workers::local);
  std::vector<int> sent;
  for (const Group& group : ranks.groups) {
    for (const int step : {1, 2}) sent.push_back(fill_towards(group, (group.rank() + step) % 3));
  }
  std::vector<Trial> trials = mixed_trials(54);
  for (const Trial& trial : every_trial(large_size)) {
    if (!trial.as_buffer && !trial.empty_targets) trials.push_back(trial);
  }
  std::vector<RankCall> calls;
  for (const Group& group : ranks.groups) {
    for (const Trial& trial : trials) calls.emplace_back(group, trial);
  }
  finish_all(std::move(calls));

  auto count = sent.begin();
  for (int from = 0; from < 3; ++from) {
    for (const int step : {1, 2}) {
      for (int left = *count++; left > 0; --left)
        CHECK(has_pattern(ok(ranks[(from + step) % 3].recv(from, 1)), left > 2 ? 8 * kib : mib));
    }
  }
}

TEST_CASE("a receive of any tag takes no message of a collective") {
  const Ranks ranks(2);
  auto from_anyone = ranks[0].worker().recv(any_tag);
  auto from_rank = ranks[1].recv(0, any_tag);
  check_usable(ranks.groups);
  ok(ranks[1].send_copy(0, 1, "to 0"));
  ok(ranks[0].send_copy(1, 1, "to 1"));
  CHECK(text_of(ok(from_anyone.wait())) == "to 0");
  CHECK(text_of(ok(from_rank.wait())) == "to 1");
}

}  // namespace ferry::testing
