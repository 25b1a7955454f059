#include "actors/endpoint/active/cancellable_calls.hpp"

#include "actors/endpoint/active/call.hpp"
#include "actors/endpoint/state.hpp"

namespace ferry::detail {

void CancellableCalls::add(Call& call, Future<void> task) {
  const auto [place, is_new] = running_.try_emplace(call.number());
  if (!is_new) {
    // A handler that cannot be found could not be cancelled.
    task.cancel();
    return endpoint_.session().abort(make_error(
        Errc::protocol_error, "{} has used a call's number twice", endpoint_.peer_address()));
  }
  Running& running = place->second;
  running.owner = this;
  running.call = &call;
  running.task = std::move(task);
  // The handler itself may have ended the connection.
  if (const auto& ending = endpoint_.session().ending())
    return cancel_soon(running, ending->code());
  if (call.deadline != TimePoint::max()) endpoint_.loop().start(running, call.deadline);
}

void CancellableCalls::remove(Call& call) noexcept {
  if (call.streams) call.close_streams({Errc::closed, "the call's handler has ended"});
  const auto found = running_.find(call.number());
  if (found != running_.end() && found->second.call == &call) running_.erase(found);
}

void CancellableCalls::Running::expire() noexcept { owner->cancel_soon(*this, Errc::timed_out); }

void CancellableCalls::on_given_up(std::uint64_t number, Errc reason) {
  constexpr std::size_t most_remembered = 65536;
  if (const auto found = running_.find(number); found != running_.end())
    return cancel_soon(found->second, reason);
  const Source& source = endpoint_.source();
  if (!source.has_messages() && !source.handlers_are_behind) return;
  given_up_early_.insert(number);
  if (given_up_early_.size() > most_remembered) given_up_early_.erase(given_up_early_.begin());
}

void CancellableCalls::cancel_all(Errc reason) {
  connection_ended_ = true;
  for (auto& [number, running] : running_) cancel_soon(running, reason);
}

void CancellableCalls::cancel_soon(Running& running, Errc reason) {
  if (std::exchange(running.cancelling, true)) return;
  running.stop();
  endpoint_.loop().defer(
      [this, alive = endpoint_.shared_from_this(), number = running.call->number(), reason] {
        const auto found = running_.find(number);
        if (found == running_.end()) return;
        found->second.task.cancel();
        found->second.call->give_up(reason);
      });
}

}  // namespace ferry::detail
