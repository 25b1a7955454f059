// Calls to a handler that replies with the request.

#include <fmt/core.h>

#include "tools/ferry/perf_payloads.hpp"
#include "tools/ferry/perf_timing.hpp"

namespace ferry::tools {
namespace {

struct ByCall {
  [[nodiscard]] Future<Buffer> copy(std::span<const std::byte> bytes) const {
    return share(Bytes::copy_of(bytes));
  }
  [[nodiscard]] Future<Buffer> share(Bytes bytes) const { return peer->call(id, std::move(bytes)); }

  const Endpoint* peer;
  Tag id;
};

/// The payload of call number `index`, in either direction, if it is what was sent.
Result<Buffer> verified(Buffer payload, std::uint64_t size, std::uint64_t index) {
  if (payload.size() != size) {
    return Error(Errc::protocol_error,
                 fmt::format("message {} arrived with {} bytes", index, payload.size()));
  }
  FERRY_TRY(check_pattern(payload, index));
  return payload;
}

/// A source whose futures end with the reply, which is checked if the plan says so.
template <class Source>
struct Caller {
  Future<Buffer> send(std::uint64_t index) {
    if (plan->verify == 0) return source.send(index);
    return source.send(index).then([size = plan->size, index](Result<Buffer> reply) {
      return reply ? verified(std::move(*reply), size, index) : std::move(reply);
    });
  }

  Source source;
  const Plan* plan;
};

template <class Source>
Task<Result<Timing>> call_one_by_one(const Plan& plan, Caller<Source> caller) {
  Stopwatch stopwatch(plan.iters);
  for (std::uint64_t index = 0; index < plan.warmup + plan.iters; ++index) {
    if (index == plan.warmup) stopwatch.start();
    auto calling = caller.send(index);
    // The clock is read while the request travels, so a lap runs from one call to the next.
    if (index > plan.warmup) stopwatch.lap(2);
    FERRY_CO_TRY(co_await calling);
  }
  stopwatch.lap(2);
  co_return stopwatch.finish();
}

/// A reply shows that its request has arrived, so a stream of calls has no more to wait for.
Task<Result<void>> already_arrived() { co_return {}; }

}  // namespace

Task<Result<Timing>> drive_calls(const Endpoint& server, const Plan& plan) {
  // Each reply in the window needs memory of its own.
  Plan limited = plan;
  limited.window = window_within(plan, 1 << 30);
  auto calling = with_source<Timing>(plan, ByCall{&server, plan.id}, [&limited](auto source) {
    Caller<decltype(source)> caller{std::move(source), &limited};
    return is_ping_pong(limited.test) ? call_one_by_one(limited, std::move(caller))
                                      : flood(limited, std::move(caller), &already_arrived);
  });
  FERRY_CO_TRY(Timing timing, co_await std::move(calling));
  FERRY_CO_TRY(co_await server.send_copy(finished_tag, ""));
  co_return timing;
}

Task<Result<void>> follow_calls(const Endpoint& client, const Plan& plan) {
  const Worker worker = client.worker();
  worker.on_am(plan.id,
               [plan, index = std::uint64_t{0}](ActiveMessage&& request) mutable -> Result<Buffer> {
                 if (plan.verify == 0) return std::move(request.data);
                 return verified(std::move(request.data), plan.size, index++);
               });
  // If this fails, so does the receive.
  client.send_copy(outcome_tag, "").detach();
  const auto finished = co_await client.recv(finished_tag);
  worker.remove_am_handler(plan.id);
  if (!finished) co_return finished.error();
  co_return {};
}

}  // namespace ferry::tools
