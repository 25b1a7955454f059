// A connection that dials again.

#include <random>

#include "actors/supervision/supervision.hpp"
#include "actors/worker/state.hpp"

namespace ferry {
namespace {

using namespace detail;

class ConnectionActor : public caf::event_based_actor {
 public:
  ConnectionActor(caf::actor_config& config, const std::shared_ptr<WorkerState>& worker,
                  std::string address, caf::actor observer, const Backoff& backoff)
      : event_based_actor(config),
        worker_(Access::make<Worker>(worker)),
        address_(std::move(address)),
        observer_(std::move(observer)),
        backoff_(backoff),
        random_(worker->id() + id()) {
    survive_stray_messages(*this,
                           {Errc::invalid_argument, "a supervised connection takes no message"});
    on_down(*this, [this](const caf::down_msg&) { quit(); });
  }

  caf::behavior make_behavior() override {
    detail::monitor(*this, observer_);
    dial();
    return {[](children_atom) { return std::vector<Child>(); }};
  }

 private:
  /// Calls `next(outcome)` in this actor, unless that exits first.
  template <class T, class Next>
  void await(Future<T> future, Next next) {
    waiting_ = Ref<OperationBase>(operation_of(future));
    std::move(future).via(in_actor(this)).then(next);
  }

  void dial() {
    await(worker_.connect(address_), [this](Result<Endpoint> outcome) {
      if (outcome) return on_up(std::move(*outcome));
      outcome.error().code() == Errc::invalid_argument ? give_up(outcome.error())
                                                       : on_lost(outcome.error());
    });
  }

  void on_up(Endpoint endpoint) {
    down_reported_ = false;
    up_since_ = Clock::now();
    caf::anon_send(observer_, up_atom_v, Cell<Endpoint>(endpoint.clone()));
    endpoint_.emplace(std::move(endpoint))
        .on_close([this, run = in_actor(this)](const Error& ending) {
          run([this, ending] {
            // A server that accepts and then fails at once is not dialled any faster for that.
            if (Clock::now() - up_since_ >= backoff_.most.get()) pauses_ = 0;
            endpoint_.reset();
            on_lost(ending);
          });
        });
  }

  void report_down(const Error& reason) {
    if (!std::exchange(down_reported_, true))
      caf::anon_send(observer_, down_atom_v, to_caf_error(reason));
  }

  void give_up(const Error& reason) {
    report_down(reason);
    quit(to_caf_error(reason));
  }

  void on_lost(const Error& reason) {
    report_down(reason);
    const auto pause =
        pause_after(backoff_, pauses_++) * std::uniform_real_distribution(0.5, 1.0)(random_);
    await(worker_.sleep(pause), [this](const Result<void>& slept) { slept ? dial() : quit(); });
  }

  void on_exit() override {
    if (waiting_) waiting_->request_cancel(Errc::cancelled);
    if (endpoint_) std::move(*endpoint_).close().detach();
    endpoint_.reset();
    waiting_ = {};
    observer_ = nullptr;
  }

  Worker worker_;
  std::string address_;
  caf::actor observer_;
  Backoff backoff_;
  std::mt19937_64 random_;
  Ref<OperationBase> waiting_;
  std::optional<Endpoint> endpoint_;
  TimePoint up_since_;
  std::size_t pauses_ = 0;
  bool down_reported_ = false;
};

}  // namespace

Result<caf::actor> spawn_connection(const Worker& worker, std::string_view address,
                                    const caf::actor& observer, const Backoff& backoff) {
  if (!observer) return Error(Errc::invalid_argument, "a supervised connection needs an observer");
  caf::actor_config config;
  return spawn_pinned<ConnectionActor, caf::hidden>(
      worker, Tier::actor, config, Access::state(worker), std::string(address), observer, backoff);
}

}  // namespace ferry
