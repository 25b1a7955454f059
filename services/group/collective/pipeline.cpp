#include "services/group/collective/pipeline.hpp"

#include "transports/move.hpp"

namespace ferry::detail {

std::optional<Result<void>> Pipeline::Steps::pop() {
  if (under_way.empty() || !under_way.front().ready()) return std::nullopt;
  unwatch();
  Result<void> result = take_result(under_way.front());
  under_way.pop_front();
  ++ended;
  return result;
}

bool Pipeline::advance(Loop& loop, Job& owner) {
  while (const auto sent = sends_.pop()) {
    if (!*sent) abort(sent->error());
  }
  if (!is_direct_) start_sends();
  while (const auto received = receives_.pop()) {
    if (!*received) abort(received->error());
    if (!outcome_) continue;
    const std::size_t index = receives_.ended - 1;
    apply(schedule_.receives[index], index % slots());
    // At once, so that the peer can fetch this segment while the next is being reduced.
    if (!is_direct_) start_sends();
  }
  if (is_direct_ && outcome_ && !take_direct_steps()) {
    loop.schedule(owner);
    return false;
  }
  start_sends();
  start_receives();
  for (Steps* steps : {&sends_, &receives_}) {
    steps->owner = &owner;
    if (!steps->under_way.empty()) steps->watch(operation_of(steps->under_way.front()), loop);
  }
  return sends_.under_way.empty() && receives_.under_way.empty();
}

// Null if there is none, or it has to wait for a receive.
const Step* Pipeline::next_send() const noexcept {
  if (sends_.started() == schedule_.sends.size()) return nullptr;
  const Step& step = schedule_.sends[sends_.started()];
  return step.after <= receives_.ended ? &step : nullptr;
}

// False if it has had its share of this turn.
bool Pipeline::take_direct_steps() {
  for (std::size_t moved = 0; moved < 2 * slice;) {
    if (const Step* step = next_send();
        step != nullptr && sends_.under_way.empty() && try_send(*step)) {
      moved += step->range.size;
      ++sends_.ended;
    } else if (receives_.under_way.empty() && receives_.ended < schedule_.receives.size() &&
               try_receive(schedule_.receives[receives_.ended])) {
      moved += schedule_.receives[receives_.ended++].range.size;
    } else {
      return true;
    }
  }
  return false;
}

void Pipeline::start_sends() {
  while (outcome_ && sends_.under_way.size() < window && next_send() != nullptr)
    sends_.under_way.push_back(send(*next_send()));
}

void Pipeline::start_receives() {
  while (outcome_ && receives_.under_way.size() < slots() &&
         receives_.started() < schedule_.receives.size()) {
    const std::size_t index = receives_.started();
    receives_.under_way.push_back(receive(schedule_.receives[index], index % slots()));
  }
}

void Pipeline::abort(const Error& reason) {
  if (!outcome_) return;
  outcome_ = reason;
  // A timeout, unlike a cancel, also ends a transfer that a frozen peer has left half done.
  for (Steps* steps : {&sends_, &receives_}) {
    for (Future<void>& step : steps->under_way) step = std::move(step).timeout(Nanoseconds(0));
  }
}

int Pipeline::awaited() const noexcept {
  if (receives_.ended < schedule_.receives.size()) return schedule_.receives[receives_.ended].peer;
  return sends_.ended < schedule_.sends.size() ? schedule_.sends[sends_.ended].peer : 0;
}

}  // namespace ferry::detail
