#include "ferry/client.hpp"

#include <random>

#include "actors/endpoint/state.hpp"
#include "actors/supervision/restart_budget.hpp"
#include "actors/worker/worker_address.hpp"
#include "core/config/units.hpp"
#include "core/diagnostics/text.hpp"
#include "ferry/detail/shared_wait.hpp"

namespace ferry {
namespace detail {

class ClientState final : public Synchronizer {
 public:
  using Dial = Function<Future<Endpoint>(const Worker&)>;

  /// `target` names the address in errors.
  static std::shared_ptr<ClientState> start(const Worker& worker, std::string target, Dial dial) {
    auto self = std::make_shared<ClientState>(worker, std::move(target));
    auto task = std::make_shared<CancelOnExit<void>>(
        worker.spawn(keep_connected, self, worker.clone(), std::move(dial))
            .named("the client of " + self->target_));
    return counted_handle(std::move(self), [task](ClientState& client) {
      client.give_up(make_error(Errc::closed, "the client of {} was dropped", client.target_));
    });
  }

  ClientState(const Worker& worker, std::string target)
      : Synchronizer(worker),
        target_(std::move(target)),
        patience_(Access::state(worker)->context().settings().connect_timeout) {}

  Future<Endpoint> endpoint() {
    return (new EndpointWait(*this))->wait_in(waiting_).timeout(patience_);
  }

 private:
  /// Dropping the future of a task or a dial would let it go on.
  template <class T>
  struct CancelOnExit : Immovable {
    explicit CancelOnExit(Future<T> started) noexcept : future(std::move(started)) {}
    ~CancelOnExit() {
      if (future.valid()) future.cancel();
    }

    Future<T> future;
  };

  class EndpointWait final : public ResultWait<Endpoint> {
   public:
    explicit EndpointWait(ClientState& client)
        : ResultWait(client, "a client's connection"), deadline_(Clock::now() + client.patience_) {}

    [[nodiscard]] std::string waits_for() const override {
      return "a connection to " + client().target_ + client().note_on_failure();
    }

   private:
    [[nodiscard]] ClientState& client() const noexcept {
      return static_cast<ClientState&>(state());
    }

    void on_cancel() noexcept override {
      if (cancel_reason() != Errc::timed_out) return withdraw(cancelled());
      if (Clock::now() >= deadline_) return withdraw(client().why_not_connected());
      withdraw(make_error(Errc::timed_out, "the wait for a connection to {} timed out{}",
                          client().target_, client().note_on_failure()));
    }

    TimePoint deadline_;
  };

  static Task<void> keep_connected(std::shared_ptr<ClientState> self, Worker worker, Dial dial) {
    const Nanoseconds shortest = std::chrono::milliseconds(10);
    // Whoever waits for a connection should see more than one dial.
    const Backoff backoff{
        shortest, std::clamp<Nanoseconds>(self->patience_ / 2, shortest, std::chrono::seconds(1))};
    std::minstd_rand random(worker.id() + reinterpret_cast<std::uintptr_t>(self.get()));
    for (std::size_t pauses = 0; !Access::state(worker)->is_stopping(); ++pauses) {
      CancelOnExit<Endpoint> dialling(dial(worker));
      Result<Endpoint> dialled = co_await dialling.future;
      if (dialled == Errc::invalid_argument) co_return self->give_up(dialled.error());
      if (dialled) {
        const TimePoint since = Clock::now();
        co_await self->offer_until_closed(std::move(*dialled));
        // A peer that accepts and then hangs up at once is not dialled any faster for that.
        if (Clock::now() - since >= backoff.most.get()) pauses = 0;
      } else {
        self->set_connection(dialled.error());
      }
      const double share = std::uniform_real_distribution(0.5, 1.0)(random);
      const auto slept = co_await worker.sleep(pause_after(backoff, pauses) * share);
      if (!slept) break;
    }
    self->give_up(worker_stopped_error());
  }

  Task<void> offer_until_closed(Endpoint endpoint) {
    const std::shared_ptr<EndpointState> connection = Access::state(endpoint);
    Future<void> closed = endpoint.closed();
    set_connection(std::move(endpoint));
    static_cast<void>(co_await closed);
    // This stands until a dial has ended. The ending's own code would say that the client is over.
    const Error ending = connection->session().ending().value_or(worker_stopped_error());
    set_connection(make_error(Errc::timed_out, "no new connection to {} since: {}", target_,
                              ending.message()));
  }

  // Dropping an endpoint calls into its worker, so these two do that outside the mutex.
  void set_connection(Result<Endpoint> outcome) {
    std::optional<Result<Endpoint>> other(std::move(outcome));
    update([&] {
      if (!ending_) latest_.swap(other);
    });
  }

  void give_up(const Error& reason) {
    std::optional<Result<Endpoint>> dropped;
    update([&] {
      if (!ending_) ending_ = reason;
      latest_.swap(dropped);
    });
  }

  std::optional<Error> last_failure() {
    std::optional<Error> failure;
    update([&] {
      if (latest_ && !latest_->ok()) failure = latest_->error();
    });
    return failure;
  }

  std::string note_on_failure() {
    const auto failure = last_failure();
    return failure ? fmt::format(" ({})", failure->message()) : "";
  }

  Error why_not_connected() {
    return last_failure().value_or(
        make_error(Errc::timed_out, "no connection to {} within the connect_timeout of {}", target_,
                   format_duration(patience_)));
  }

  /// A connection stops being usable before its operations fail, and so before `closed` is done.
  static bool takes_messages(const Endpoint& endpoint) noexcept {
    const EndpointState& connection = *Access::state(endpoint);
    return connection.is_usable() && !connection.refuses_sends();
  }

  void serve() noexcept override {
    if (ending_) return fail_all(waiting_, *ending_);
    if (!latest_ || !latest_->ok() || !takes_messages(**latest_)) return;
    const Endpoint& connection = **latest_;
    while (auto* wait = waiting_.front<EndpointWait>()) {
      wait->give(connection.clone());
      settle(*wait);
    }
  }

  const std::string target_;
  const Nanoseconds patience_;
  std::optional<Result<Endpoint>> latest_;  ///< The connection, or why there is none.
  std::optional<Error> ending_;
  WaitList waiting_;
};

}  // namespace detail

Client::Client(const Worker& worker, std::string_view address)
    : state_(detail::ClientState::start(
          worker, detail::in_quotes(detail::trimmed(address)),
          [text = std::string(address)](const Worker& home) { return home.connect(text); })) {}

Client::Client(const Worker& worker, const WorkerAddress& address)
    : state_(detail::ClientState::start(
          worker, "the worker at " + detail::in_quotes(detail::fields_of(address).socket),
          [address](const Worker& home) { return home.connect(address); })) {}

Client Client::clone() const {
  static_cast<void>(detail::live(state_, "Client"));
  return Client(state_);
}

Future<Endpoint> Client::endpoint() const { return detail::live(state_, "Client").endpoint(); }

}  // namespace ferry
