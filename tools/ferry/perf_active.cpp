// Active messages, handled by callbacks.

#include "tools/ferry/perf_payloads.hpp"
#include "tools/ferry/perf_timing.hpp"

namespace ferry::tools {
namespace {

struct ById {
  [[nodiscard]] auto copy(std::span<const std::byte> bytes) const {
    return peer->am_send_copy(id, bytes);
  }
  [[nodiscard]] auto share(Bytes bytes) const { return peer->am_send(id, std::move(bytes)); }

  const Endpoint* peer;
  Tag id;
};

/// Calls `on_message(index)` for each message of one run, until the peer sends `last_tag`.
template <class OnMessage>
Task<Result<void>> handle_until(const Endpoint& peer, const Plan& plan, Tag last_tag,
                                OnMessage on_message) {
  // A message that is being fetched can reach the handler after this task has gone.
  struct Run {
    std::uint64_t count = 0;
    Result<void> outcome;
    OnMessage* on_message = nullptr;
  };
  struct Registration {
    ~Registration() {
      run->on_message = nullptr;
      worker.remove_am_handler(id);
    }
    std::shared_ptr<Run> run;
    Worker worker;
    Tag id;
  };
  const Registration registration{std::make_shared<Run>(), peer.worker(), plan.id};
  registration.run->on_message = &on_message;
  registration.worker.on_am(
      plan.id, [run = registration.run, verify = plan.verify != 0](ActiveMessage&& message) {
        if (verify && run->outcome) run->outcome = check_pattern(message.data, run->count);
        if (run->on_message != nullptr) (*run->on_message)(run->count++);
      });
  FERRY_CO_TRY(co_await peer.recv(last_tag));
  co_return registration.run->outcome;
}

template <class Source>
Task<Result<Timing>> ping_by_handler(const Endpoint& peer, const Plan& plan, Source source) {
  Stopwatch stopwatch(plan.iters);
  const auto send = [&](std::uint64_t index) {
    if (index == plan.warmup) stopwatch.start();
    index < plan.warmup + plan.iters ? source.send(index).detach()
                                     : peer.send_copy(finished_tag, "").detach();
    // The clock is read while the message travels, so a lap runs from one send to the next.
    if (index > plan.warmup) stopwatch.lap(2);
  };
  const auto on_answer = [&send](std::uint64_t index) { send(index + 1); };
  send(0);
  FERRY_CO_TRY(co_await handle_until(peer, plan, received_tag, on_answer));
  co_return stopwatch.finish();
}

template <class Source>
Task<Result<void>> pong_by_handler(const Endpoint& peer, const Plan& plan, Source source) {
  const auto answer = [&source](std::uint64_t index) { source.send(index).detach(); };
  FERRY_CO_TRY(co_await peer.send_copy(outcome_tag, ""));
  const auto outcome = co_await handle_until(peer, plan, finished_tag, answer);
  FERRY_CO_TRY(co_await peer.send_copy(received_tag, ""));
  co_return outcome;
}

template <class Source>
Task<Result<Timing>> pour(const Endpoint& peer, const Plan& plan, Source source) {
  const auto arrival = [&peer] { return peer.recv(received_tag); };
  FERRY_CO_TRY(Timing timing, co_await flood(plan, std::move(source), arrival));
  FERRY_CO_TRY(co_await peer.send_copy(finished_tag, ""));
  co_return timing;
}

Task<Result<void>> absorb_by_handler(const Endpoint& peer, const Plan& plan) {
  const auto count = [&](std::uint64_t index) {
    if (index + 1 == plan.warmup || index + 1 == plan.warmup + plan.iters)
      peer.send_copy(received_tag, "").detach();
  };
  FERRY_CO_TRY(co_await peer.send_copy(outcome_tag, ""));
  if (plan.warmup == 0) FERRY_CO_TRY(co_await peer.send_copy(received_tag, ""));
  co_return co_await handle_until(peer, plan, finished_tag, count);
}

}  // namespace

Task<Result<Timing>> drive_active(const Endpoint& server, const Plan& plan) {
  return with_source<Timing>(plan, ById{&server, plan.id}, [&](auto source) {
    return is_ping_pong(plan.test) ? ping_by_handler(server, plan, std::move(source))
                                   : pour(server, plan, std::move(source));
  });
}

Task<Result<void>> follow_active(const Endpoint& client, const Plan& plan) {
  if (!is_ping_pong(plan.test)) return absorb_by_handler(client, plan);
  return with_source<void>(plan, ById{&client, plan.id}, [&](auto source) {
    return pong_by_handler(client, plan, std::move(source));
  });
}

}  // namespace ferry::tools
