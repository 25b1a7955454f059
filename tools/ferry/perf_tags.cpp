#include "tools/ferry/perf_payloads.hpp"
#include "tools/ferry/perf_timing.hpp"

namespace ferry::tools {
namespace {

constexpr Tag data_tag = 1;

struct ByTag {
  [[nodiscard]] auto copy(std::span<const std::byte> bytes) const {
    return peer->send_copy(data_tag, bytes);
  }
  [[nodiscard]] auto share(Bytes bytes) const { return peer->send(data_tag, std::move(bytes)); }

  const Endpoint* peer;
};

template <class Source>
Task<Result<Timing>> ping(const Endpoint& peer, const Plan& plan, Source source) {
  FERRY_CO_TRY(Buffer inbox, payload_for(plan));
  Stopwatch stopwatch(plan.iters);
  for (std::uint64_t index = 0; index < plan.warmup + plan.iters; ++index) {
    if (index == plan.warmup) stopwatch.start();
    auto sending = source.send(index);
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
  FERRY_CO_TRY(Buffer inbox, payload_for(plan));
  FERRY_CO_TRY(co_await peer.send_copy(outcome_tag, ""));
  for (std::uint64_t index = 0; index < plan.warmup + plan.iters; ++index) {
    auto question = co_await peer.recv_exact(data_tag, std::move(inbox));
    if (!question) co_return question.error();
    if (plan.verify != 0) FERRY_CO_TRY(check_pattern(question->buffer, index));
    FERRY_CO_TRY(co_await source.send(index));
    inbox = std::move(question->buffer);
  }
  co_return {};
}

Task<Result<void>> absorb(const Endpoint& peer, const Plan& plan) {
  // Few enough buffers to stay in the cache, as in a program that uses each message as it comes.
  std::vector<Future<Filled, RecvError>> window(window_within(plan, 1 << 20));
  std::uint64_t unposted = plan.warmup + plan.iters;
  window.resize(std::min<std::uint64_t>(window.size(), unposted));
  for (auto& receiving : window) {
    FERRY_CO_TRY(Buffer buffer, payload_for(plan));
    receiving = peer.recv_exact(data_tag, std::move(buffer));
    --unposted;
  }
  FERRY_CO_TRY(co_await peer.send_copy(outcome_tag, ""));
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

/// The same into no memory of its own, so that the sender's buffers change owner.
Task<Result<void>> take_over(const Endpoint& peer, const Plan& plan) {
  FERRY_CO_TRY(co_await peer.send_copy(outcome_tag, ""));
  for (std::uint64_t index = 0; index < plan.warmup + plan.iters; ++index) {
    if (index == plan.warmup) FERRY_CO_TRY(co_await peer.send_copy(received_tag, ""));
    FERRY_CO_TRY(Message message, co_await peer.recv(data_tag));
    if (plan.verify != 0) FERRY_CO_TRY(check_pattern(message.data, index));
  }
  co_return co_await peer.send_copy(received_tag, "");
}

}  // namespace

Task<Result<Timing>> drive_tags(const Endpoint& server, const Plan& plan) {
  return with_source<Timing>(plan, ByTag{&server}, [&](auto source) {
    if (is_ping_pong(plan.test)) return ping(server, plan, std::move(source));
    return flood(plan, std::move(source), [&server] { return server.recv(received_tag); });
  });
}

Task<Result<void>> follow_tags(const Endpoint& client, const Plan& plan) {
  if (!is_ping_pong(plan.test))
    return plan.pool != 0 ? take_over(client, plan) : absorb(client, plan);
  return with_source<void>(plan, ByTag{&client},
                           [&](auto source) { return pong(client, plan, std::move(source)); });
}

}  // namespace ferry::tools
