#include "actors/listener/state.hpp"
#include "ferry/listener.hpp"

namespace ferry {
namespace {

using namespace detail;
using ListenerPtr = std::shared_ptr<ListenerState>;

ListenerState& of(const ListenerPtr& state) noexcept { return live(state, "Listener"); }

class AcceptOperation final : public Pending<Endpoint> {
 public:
  AcceptOperation(Executor& executor, ListenerPtr listener) noexcept
      : Pending(executor, "the accept"), listener_(std::move(listener)) {}

 private:
  [[nodiscard]] std::string waits_for() const override {
    return "a connection to the listener on " + listener_->address_text();
  }

  void on_unobserved() noexcept override {
    if (outcome()) listener_->put_back(std::move(*outcome()));
  }

  ListenerPtr listener_;
};

}  // namespace

Listener::Listener(ListenerPtr state) noexcept : state_(std::move(state)) { state_->add_handle(); }

Listener::~Listener() {
  if (state_) state_->drop_handle();
}

Listener Listener::clone() const { return of(state_).handle(); }

std::string Listener::address() const { return of(state_).address_text(); }

Future<Endpoint> Listener::accept() const {
  const auto begin = [state = state_](AcceptOperation& done) { state->accept(done); };
  return launch<AcceptOperation>(of(state_).loop(), begin, state_);
}

Future<void> Listener::close() && {
  const Listener consumed = std::move(*this);
  const auto begin = [state = consumed.state_](Pending<void>& done) { state->close(done); };
  return launch<Pending<void>>(of(consumed.state_).loop(), begin,
                               "the wait for the listener to close");
}

bool Listener::is_open() const noexcept { return of(state_).is_open(); }

}  // namespace ferry
