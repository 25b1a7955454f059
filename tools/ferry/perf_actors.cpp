// Messages between two actors. Eight host bytes are an integer, and anything else is `Bytes`.

#include <ferry/actor.hpp>

#include "tools/ferry/perf_payloads.hpp"
#include "tools/ferry/perf_timing.hpp"

namespace ferry::tools {
namespace {

using Number = std::int64_t;

/// How many bytes a stream sends before it asks whether the batch before them has been handled.
constexpr std::uint64_t bytes_per_batch = 1 << 20;
constexpr std::uint64_t most_per_batch = 1024;

Result<void> check_payload(const Plan& /*plan*/, Number number, std::uint64_t index) {
  if (static_cast<std::uint64_t>(number) == index) return {};
  return Error(Errc::protocol_error, fmt::format("message {} arrived as {}", index, number));
}

Result<void> check_payload(const Plan& plan, const Bytes& bytes, std::uint64_t index) {
  if (plan.verify == 0) return {};
  FERRY_TRY(Buffer copy, bytes.copy_to(Device()));
  return check_pattern(copy, index);
}

/// Answers each message of a ping-pong with the same, and `flush_atom` in a stream.
template <class Payload>
caf::behavior responder(caf::event_based_actor* self, Plan plan) {
  auto check = [self, plan, count = std::uint64_t{0}](const Payload& payload) mutable {
    if (const auto checked = check_payload(plan, payload, count++); !checked)
      self->quit(to_caf_error(checked.error()));
  };
  if (!is_ping_pong(plan.test)) return {check, [](flush_atom) { return true; }};
  return {[check](const Payload& payload) mutable {
    check(payload);
    return payload;
  }};
}

/// Runs the test when it gets `call_atom`, and answers when that is over.
template <class Payload>
class Driver : public caf::event_based_actor {
 public:
  Driver(caf::actor_config& config, const Plan& plan, caf::actor peer, Bytes bytes,
         std::shared_ptr<Stopwatch> stopwatch)
      : event_based_actor(config),
        plan_(plan),
        peer_(std::move(peer)),
        bytes_(std::move(bytes)),
        stopwatch_(std::move(stopwatch)) {}

  caf::behavior make_behavior() override {
    return {[this](call_atom) {
      done_ = make_response_promise();
      is_ping_pong(plan_.test) ? send_ping() : start_stream(plan_.warmup);
    }};
  }

 private:
  Payload next_payload() {
    if constexpr (std::is_same_v<Payload, Number>) {
      return static_cast<Number>(sent_++);
    } else {
      if (plan_.verify != 0)
        bytes_ = payload_for(plan_, sent_).expect("allocate a message").freeze();
      ++sent_;
      return bytes_;
    }
  }

  void finish(const caf::error& failure = {}) {
    failure ? done_.deliver(failure) : done_.deliver(true);
    quit();
  }

  void send_ping() {
    if (sent_ == plan_.warmup) stopwatch_->start();
    if (sent_ > plan_.warmup) stopwatch_->lap(2);
    if (sent_ == plan_.warmup + plan_.iters) return finish();
    request(peer_, caf::infinite, next_payload())
        .then(
            [this](const Payload& echo) {
              const auto checked = check_payload(plan_, echo, sent_ - 1);
              checked ? send_ping() : finish(to_caf_error(checked.error()));
            },
            [this](const caf::error& failure) { finish(failure); });
  }

  // Two batches are under way at a time.
  void start_stream(std::uint64_t end) {
    end_ = end;
    stopwatch_->start();
    send_batch();
    if (sent_ < end_) send_batch();
  }

  void send_batch() {
    const std::uint64_t count =
        std::min(end_ - sent_,
                 std::clamp<std::uint64_t>(bytes_per_batch / (plan_.size + 1), 1, most_per_batch));
    for (std::uint64_t index = 0; index < count; ++index) send(peer_, next_payload());
    request(peer_, caf::infinite, flush_atom_v)
        .then([this, count](bool) { on_handled(count); },
              [this](const caf::error& failure) { finish(failure); });
  }

  void on_handled(std::uint64_t count) {
    handled_ += count;
    if (end_ > plan_.warmup) stopwatch_->lap(count);
    if (sent_ < end_) return send_batch();
    if (handled_ < end_) return;
    end_ == plan_.warmup ? start_stream(plan_.warmup + plan_.iters) : finish();
  }

  Plan plan_;
  caf::actor peer_;
  Bytes bytes_;
  std::shared_ptr<Stopwatch> stopwatch_;
  caf::response_promise done_;
  std::uint64_t sent_ = 0;
  std::uint64_t handled_ = 0;
  std::uint64_t end_ = 0;
};

template <class Actor, class... Args>
Result<caf::actor> spawn_as_planned(const Context& context, const Worker& worker, const Plan& plan,
                                    const Args&... args) {
  if (plan.scheduled != 0) return spawn<Actor>(context, plan, args...);
  return spawn<Actor>(worker, plan, args...);
}

template <class Payload>
class Responder : public caf::event_based_actor {
 public:
  Responder(caf::actor_config& config, const Plan& plan) : event_based_actor(config), plan_(plan) {}
  caf::behavior make_behavior() override { return responder<Payload>(this, plan_); }

 private:
  Plan plan_;
};

std::string name_for(const Plan& plan) { return fmt::format("perf {}", plan.id); }

}  // namespace

Task<Result<Timing>> drive_actors(const Context& context, const Endpoint& server,
                                  const Plan& plan) {
  const std::string name = name_for(plan);
  FERRY_CO_TRY(const caf::actor peer, co_await lookup(server, name));
  FERRY_CO_TRY(Buffer buffer, payload_for(plan));
  const Bytes bytes = std::move(buffer).freeze();
  const auto stopwatch = std::make_shared<Stopwatch>(plan.iters);
  const Worker worker = server.worker();
  FERRY_CO_TRY(
      const caf::actor driver,
      plan.size == sizeof(Number) && plan.cuda == 0
          ? spawn_as_planned<Driver<Number>>(context, worker, plan, peer, bytes, stopwatch)
          : spawn_as_planned<Driver<Bytes>>(context, worker, plan, peer, bytes, stopwatch));
  FERRY_CO_TRY(co_await request(worker, driver, call_atom_v));
  FERRY_CO_TRY(co_await server.send_copy(finished_tag, ""));
  co_return stopwatch->finish();
}

Task<Result<void>> follow_actors(const Context& context, const Endpoint& client, const Plan& plan) {
  const Worker worker = client.worker();
  FERRY_CO_TRY(const caf::actor actor,
               plan.size == sizeof(Number) && plan.cuda == 0
                   ? spawn_as_planned<Responder<Number>>(context, worker, plan)
                   : spawn_as_planned<Responder<Bytes>>(context, worker, plan));
  Result<void> outcome = publish(context, name_for(plan), actor);
  if (outcome) outcome = co_await client.send_copy(outcome_tag, "");
  if (outcome) outcome = (co_await client.recv(finished_tag)).map([](const Message&) {});
  caf::anon_send_exit(actor, caf::exit_reason::user_shutdown);
  co_return outcome;
}

}  // namespace ferry::tools
