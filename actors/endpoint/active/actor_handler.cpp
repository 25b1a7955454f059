#include "actors/caf/compat.hpp"
#include "actors/endpoint/active/call.hpp"
#include "actors/worker/state.hpp"
#include "ferry/actor.hpp"

namespace ferry {
namespace {

using namespace detail;
using Outcome = Operation<std::optional<Bytes>>;

/// Holds an active message in a cell on its way to an actor. On destruction it completes the
/// handler's outcome, which tells the dispatcher whether the actor took the message.
class CellContents : Immovable {
 public:
  CellContents(ActiveMessage message, Outcome& outcome)
      : message_(std::move(message)), outcome_(outcome) {}

  ~CellContents() {
    const Ref<Executor> worker(outcome_.executor());
    worker->submit([&outcome = outcome_, taken = taken_] {
      taken ? outcome.complete(std::nullopt)
            : outcome.complete(Error(Errc::refused, "the handler's actor did not take it"));
    });
  }

  ActiveMessage take() {
    taken_ = true;
    return std::move(message_);
  }

 private:
  ActiveMessage message_;
  Outcome& outcome_;
  bool taken_ = false;
};

class ActorHandler final : public Handler {
 public:
  explicit ActorHandler(caf::actor actor) : actor_(std::move(actor)) {}

  using Handler::handle;

  [[nodiscard]] bool starts_tasks() const noexcept override { return true; }

  Handled handle(ActiveMessage& message, Executor& worker) noexcept override {
    auto* outcome = new Outcome(worker);
    auto future = future_of(*outcome);
    auto give = [delivery = std::make_unique<CellContents>(std::move(message), *outcome)] {
      return delivery->take();
    };
    caf::anon_send(actor_, am_atom_v,
                   Access::make<Cell<ActiveMessage>>(std::in_place, std::move(give)));
    return future;
  }

 private:
  caf::actor actor_;
};

}  // namespace

void on_am(const Worker& worker, Tag id, const caf::actor& actor) {
  live(Access::state(worker), "Worker")
      .set_handler(id, {std::make_shared<ActorHandler>(actor), false});
}

}  // namespace ferry
