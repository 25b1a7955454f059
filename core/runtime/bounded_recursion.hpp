#pragma once

#include <deque>
#include <utility>

namespace ferry::detail {

/// Runs `call`, which may itself call this function. Past a fixed depth, nested calls are queued
/// and run in order before the outermost one returns, so the stack cannot overflow.
template <class Call>
void recurse_bounded(Call call) noexcept {
  constexpr int deepest = 32;
  struct Recursion {
    int depth = 0;
    std::deque<Call>* postponed = nullptr;
  };
  static constinit thread_local Recursion recursion;

  if (recursion.depth == deepest) {
    if (recursion.postponed == nullptr) recursion.postponed = new std::deque<Call>;
    recursion.postponed->push_back(std::move(call));
    return;
  }
  ++recursion.depth;
  call();
  if (recursion.depth == 1 && recursion.postponed != nullptr) {
    for (auto& calls = *recursion.postponed; !calls.empty(); calls.pop_front()) calls.front()();
    delete std::exchange(recursion.postponed, nullptr);
  }
  --recursion.depth;
}

}  // namespace ferry::detail
