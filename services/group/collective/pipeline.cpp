#include "services/group/collective/pipeline.hpp"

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
  start_sends();
  while (const auto received = receives_.pop()) {
    if (!*received) abort(received->error());
    if (!outcome_) continue;
    const std::size_t index = receives_.ended - 1;
    apply(schedule_.receives[index], index % window);
    // At once, so that the peer can fetch this segment while the next is being reduced.
    start_sends();
  }
  start_receives();
  for (Steps* steps : {&sends_, &receives_}) {
    steps->owner = &owner;
    if (!steps->under_way.empty()) steps->watch(operation_of(steps->under_way.front()), loop);
  }
  return sends_.under_way.empty() && receives_.under_way.empty();
}

void Pipeline::start_sends() {
  while (outcome_ && sends_.under_way.size() < window &&
         sends_.started() < schedule_.sends.size()) {
    const Step& step = schedule_.sends[sends_.started()];
    if (step.after > receives_.ended) return;
    sends_.under_way.push_back(send(step));
  }
}

void Pipeline::start_receives() {
  while (outcome_ && receives_.under_way.size() < window &&
         receives_.started() < schedule_.receives.size()) {
    const std::size_t index = receives_.started();
    receives_.under_way.push_back(receive(schedule_.receives[index], index % window));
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
  if (!receives_.under_way.empty()) return schedule_.receives[receives_.ended].peer;
  return sends_.under_way.empty() ? 0 : schedule_.sends[sends_.ended].peer;
}

}  // namespace ferry::detail
