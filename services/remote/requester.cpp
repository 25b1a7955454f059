// `ferry::request`: requests from code that is not an actor.

#include "services/remote/requester.hpp"

#include <unordered_map>

#include "actors/caf/actor_names.hpp"
#include "actors/context/runtime.hpp"
#include "actors/worker/state.hpp"
#include "core/diagnostics/text.hpp"
#include "ferry/actor/remote.hpp"
#include "services/remote/route/route.hpp"

namespace ferry::detail {

/// A pseudo-actor that is the sender of one worker's requests, and completes their futures with the
/// answers.
class Requester final : public InlineActor, public Stoppable {
 public:
  class PendingRequest final : public Operation<caf::message> {
   public:
    using Operation::Operation;

    Requester* requester = nullptr;
    std::uint64_t number = 0;
    caf::actor_id receiver = 0;   ///< A handle would keep a local actor alive.
    caf::strong_actor_ptr proxy;  ///< The receiver, if it is a proxy.
    std::weak_ptr<Route> route;   ///< The proxy's when the request was sent.

   private:
    [[nodiscard]] std::string receiver_text() const {
      if (!proxy) return actor_text(&requester->home_system(), receiver);
      const auto way = as_proxy(proxy)->current();
      if (!way) return actor_text(*proxy) + " of a node that is not connected";
      return fmt::format("{} {} {}", actor_text(*proxy), way->is_at_peer ? "at" : "by way of",
                         way->route->peer_text());
    }

    [[nodiscard]] std::string waits_for() const override {
      return requester != nullptr ? "an answer from " + receiver_text() : "an actor's answer";
    }

    void on_cancel() noexcept override { give_up("the request to " + receiver_text()); }
    void on_abandon() noexcept override { give_up("the request"); }

    void give_up(std::string_view subject) noexcept {
      requester->pending_.erase(number);
      const auto current = proxy ? as_proxy(proxy)->current() : nullptr;
      if (const auto way = route.expired() && current ? current->route : route.lock()) {
        way->post(
            [&route = *way, asker = requester->id(), given_up = RequestSet::Block::of(number)] {
              route.requests.abandon({asker}, given_up);
            });
      }
      complete(cancel_error(subject));
    }
  };

  Requester(caf::actor_config& config, WorkerState* worker)
      : InlineActor(config), worker_(*worker), loop_(worker->loop()) {}

  static void send(WorkerState& worker, PendingRequest& pending, const caf::strong_actor_ptr& to,
                   caf::message message, SourceLine line) {
    Requester*& current = worker.service_state<Requester*>();
    const auto runtime = current == nullptr ? worker.context().runtime_if_any() : nullptr;
    if (worker.loop().closed() || (current == nullptr && !runtime))
      return pending.complete(worker_stopped_error());
    if (runtime) current = &create(worker, runtime->system());
    Requester& self = *current;
    pending.requester = &self;
    pending.number = ++self.last_number_;
    pending.receiver = to->id();
    ListedWait::add(worker.listed_waits(), pending, "request", line);
    if (const Proxy* proxy = as_proxy(to)) {
      pending.proxy = to;
      if (const auto way = proxy->current()) pending.route = way->route;
    }
    self.pending_.emplace(pending.number, &pending);
    deliver(to, self.self_, caf::make_message_id(pending.number).with_normal_priority(),
            std::move(message));
  }

 private:
  static Requester& create(WorkerState& worker, caf::actor_system& system) {
    caf::actor_config config;
    auto handle = caf::make_actor<Requester, caf::strong_actor_ptr>(
        system.next_actor_id(), system.node(), &system, config, &worker);
    auto& requester = static_cast<Requester&>(*handle->get());
    requester.self_ = std::move(handle);
    worker.loop().host_wait(requester);
    return requester;
  }

  void on_message(caf::strong_actor_ptr sender, caf::message_id id, caf::message message) override {
    if (id.is_request() && sender)
      deliver(sender, nullptr, id.response_id(),
              caf::make_message(caf::error(caf::sec::unexpected_message)));
    if (!id.is_response()) return;
    loop_->submit(
        [this, alive = caf::strong_actor_ptr(ctrl()), id, message = std::move(message)]() mutable {
          const auto entry = pending_.extract(id.request_id().integer_value());
          if (!entry) return loop_->defer([late = std::move(message)] {});
          entry.mapped()->complete(
              message.match_elements<caf::error>()
                  ? Result<caf::message>(from_caf_error(message.get_as<caf::error>(0)))
                  : std::move(message));
        });
  }

  void on_executor_close() noexcept override {
    worker_.service_state<Requester*>() = nullptr;
    for (const auto& [number, pending] : std::exchange(pending_, {}))
      pending->complete(worker_stopped_error());
    terminate(caf::exit_reason::user_shutdown);
    std::exchange(self_, nullptr);
  }

  WorkerState& worker_;
  Ref<Loop> loop_;
  caf::strong_actor_ptr self_;
  std::unordered_map<std::uint64_t, PendingRequest*> pending_;
  std::uint64_t last_number_ = 0;
};

bool is_requester_of_a_worker(const caf::strong_actor_ptr& actor) {
  const caf::abstract_actor& any = *actor->get();
  return typeid(any) == typeid(Requester);
}

Future<caf::message> request(const Worker& worker, caf::strong_actor_ptr actor,
                             caf::message message, SourceLine line) {
  WorkerState& state = live(Access::state(worker), "Worker");
  if (!actor)
    return ready_future<caf::message>(
        state.loop(),
        Error(Errc::invalid_argument, "a request needs an actor, and the handle is null"));
  auto begin = [state = state.shared_from_this(), actor = std::move(actor), line,
                message = std::move(message)](Requester::PendingRequest& pending) mutable {
    Requester::send(*state, pending, actor, std::move(message), line);
  };
  return launch<Requester::PendingRequest>(state.loop(), std::move(begin));
}

Error unexpected_answer(const caf::message& answer) {
  return make_error(Errc::wrong_type, "the actor answered {}", in_quotes(caf::to_string(answer)));
}

}  // namespace ferry::detail
