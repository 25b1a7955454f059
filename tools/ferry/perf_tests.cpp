#include "tools/ferry/perf_tests.hpp"

#include <chrono>

#include "tools/ferry/perf_payloads.hpp"

namespace ferry::tools {
namespace {

using Clock = std::chrono::steady_clock;

constexpr Tag received_tag = "received";

/// Keeps the total, and the first few million laps.
class Stopwatch {
 public:
  explicit Stopwatch(std::uint64_t laps) {
    // Written now, so that no page fault is timed.
    timing_.samples.resize(std::min<std::uint64_t>(laps, 1 << 22));
    timing_.samples.clear();
  }

  void start() { start_ = last_ = Clock::now(); }

  void lap(std::uint64_t messages) {
    const auto now = Clock::now();
    const std::chrono::duration<float, std::micro> span = now - std::exchange(last_, now);
    if (timing_.samples.size() < timing_.samples.capacity()) {
      timing_.samples.push_back(span.count() / static_cast<float>(messages));
    }
  }

  Timing finish() {
    timing_.seconds = std::chrono::duration<double>(last_ - start_).count();
    return std::move(timing_);
  }

 private:
  Timing timing_;
  Clock::time_point start_;
  Clock::time_point last_;
};

template <class Source>
Task<Result<Timing>> ping(const Endpoint& peer, const Plan& plan, Source source) {
  FERRY_CO_TRY(Buffer inbox, touched_buffer(plan.size));
  Stopwatch stopwatch(plan.iters);
  for (std::uint64_t index = 0; index < plan.warmup + plan.iters; ++index) {
    if (index == plan.warmup) stopwatch.start();
    auto sending = source.send(peer, index);
    // The clock is read while the message travels, so a lap runs from one send to the next.
    if (index > plan.warmup) stopwatch.lap(2);
    FERRY_CO_TRY(co_await sending);
    auto answer = co_await peer.recv_exact(data_tag, std::move(inbox));
    if (!answer) co_return answer.error();
    inbox = std::move(answer->buffer);
    if (plan.verify != 0) FERRY_CO_TRY(check_pattern(inbox, index));
  }
  stopwatch.lap(2);
  co_return stopwatch.finish();
}

template <class Source>
Task<Result<void>> pong(const Endpoint& peer, const Plan& plan, Source source) {
  FERRY_CO_TRY(Buffer inbox, touched_buffer(plan.size));
  FERRY_CO_TRY(co_await peer.send_copy(verdict_tag, ""));
  for (std::uint64_t index = 0; index < plan.warmup + plan.iters; ++index) {
    auto question = co_await peer.recv_exact(data_tag, std::move(inbox));
    if (!question) co_return question.error();
    if (plan.verify != 0) FERRY_CO_TRY(check_pattern(question->buffer, index));
    FERRY_CO_TRY(co_await source.send(peer, index));
    inbox = std::move(question->buffer);
  }
  co_return {};
}

/// The window, less if its messages would need more than `memory` of their own.
std::size_t window_within(const Plan& plan, std::uint64_t memory) {
  return std::min(plan.window, std::max<std::uint64_t>(memory / (plan.size + 1), 2));
}

template <class Source>
Task<Result<void>> stream(const Endpoint& peer, const Plan& plan, Source& source,
                          std::uint64_t first, std::uint64_t count, Stopwatch& stopwatch) {
  std::vector<decltype(source.send(peer, 0))> window(plan.verify != 0 ? window_within(plan, 1 << 30)
                                                                      : plan.window);
  const std::uint64_t lap_length = std::max<std::uint64_t>(window.size(), count / 10'000);
  std::uint64_t in_lap = 0;
  std::size_t slot = 0;
  Result<void> outcome;
  stopwatch.start();
  for (std::uint64_t index = first; index < first + count; ++index) {
    if (in_lap++ == lap_length) stopwatch.lap(std::exchange(in_lap, 1) - 1);
    if (window[slot].valid()) {
      if (auto sent = co_await window[slot]; !sent) {
        outcome = sent.error();
        break;
      }
    }
    window[slot] = source.send(peer, index);
    if (++slot == window.size()) slot = 0;
  }
  // All are awaited, also after a failure: each that was dropped would be logged.
  for (auto& sending : window) {
    if (!sending.valid()) continue;
    if (auto sent = co_await sending; !sent) outcome = sent.error();
  }
  FERRY_CO_TRY(outcome);
  FERRY_CO_TRY(co_await peer.recv(received_tag));
  stopwatch.lap(std::max<std::uint64_t>(in_lap, 1));
  co_return {};
}

template <class Source>
Task<Result<Timing>> flood(const Endpoint& peer, const Plan& plan, Source source) {
  Stopwatch unused(0);
  Stopwatch stopwatch(20'001);
  FERRY_CO_TRY(co_await stream(peer, plan, source, 0, plan.warmup, unused));
  FERRY_CO_TRY(co_await stream(peer, plan, source, plan.warmup, plan.iters, stopwatch));
  co_return stopwatch.finish();
}

Task<Result<void>> absorb(const Endpoint& peer, const Plan& plan) {
  // Few enough buffers to stay in the cache, as in a program that uses each message as it comes.
  std::vector<Future<Filled, RecvError>> window(window_within(plan, 1 << 20));
  std::uint64_t unposted = plan.warmup + plan.iters;
  window.resize(std::min<std::uint64_t>(window.size(), unposted));
  for (auto& receiving : window) {
    FERRY_CO_TRY(Buffer buffer, touched_buffer(plan.size));
    receiving = peer.recv_exact(data_tag, std::move(buffer));
    --unposted;
  }
  FERRY_CO_TRY(co_await peer.send_copy(verdict_tag, ""));
  std::size_t slot = 0;
  for (std::uint64_t index = 0; index < plan.warmup + plan.iters; ++index) {
    if (index == plan.warmup) FERRY_CO_TRY(co_await peer.send_copy(received_tag, ""));
    auto message = co_await window[slot];
    if (!message) co_return message.error();
    if (plan.verify != 0) FERRY_CO_TRY(check_pattern(message->buffer, index));
    if (unposted > 0) {
      window[slot] = peer.recv_exact(data_tag, std::move(message->buffer));
      --unposted;
    }
    if (++slot == window.size()) slot = 0;
  }
  co_return co_await peer.send_copy(received_tag, "");
}

/// The task that `run` makes of the source for this plan.
template <class Run>
auto with_source(const Plan& plan, Buffer buffer, Run run) {
  if (plan.size <= largest_copied) return run(CopyingSource(std::move(buffer), plan.verify != 0));
  return run(SharingSource(std::move(buffer), plan.verify != 0));
}

}  // namespace

Task<Result<Timing>> drive(const Endpoint& server, const Plan& plan) {
  FERRY_CO_TRY(Buffer buffer, touched_buffer(plan.size));
  auto test = with_source(plan, std::move(buffer), [&](auto source) {
    return plan.test == PerfTest::tag_lat ? ping(server, plan, std::move(source))
                                          : flood(server, plan, std::move(source));
  });
  co_return co_await std::move(test);
}

Task<Result<void>> follow(const Endpoint& client, const Plan& plan) {
  if (plan.test == PerfTest::tag_bw) co_return co_await absorb(client, plan);
  FERRY_CO_TRY(Buffer buffer, touched_buffer(plan.size));
  auto test = with_source(plan, std::move(buffer),
                          [&](auto source) { return pong(client, plan, std::move(source)); });
  co_return co_await std::move(test);
}

}  // namespace ferry::tools
