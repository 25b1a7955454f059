#pragma once

#include <vector>

#include "ferry/detail/function.hpp"

namespace ferry::detail {

/// Calls that must not be made under a lock, because they may send to an actor or run a closed
/// loop. Declare it before the lock; its destructor makes them in order.
class AfterUnlock : Immovable {
 public:
  AfterUnlock() = default;
  ~AfterUnlock() {
    for (const auto& call : calls_) call();
  }

  void add(Function<void()> call) { calls_.push_back(std::move(call)); }

 private:
  std::vector<Function<void()>> calls_;
};

}  // namespace ferry::detail
