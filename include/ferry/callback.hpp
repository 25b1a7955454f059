#pragma once

#include <atomic>
#include <memory>
#include <utility>

#include "ferry/detail/storage.hpp"

namespace ferry {

/// A callback that is registered with a worker. Dropping this handle leaves it registered.
class Callback {
 public:
  Callback() = default;

  /// Whether the callback may still be called.
  explicit operator bool() const noexcept { return state_ && state_->load(); }

  /// Any thread. Empties this handle, and no call starts afterwards. False if there was nothing to
  /// remove, as when a one-shot callback has started.
  bool remove() noexcept {
    const auto registered = std::move(state_);
    return registered && registered->exchange(false);
  }

 private:
  friend detail::Access;
  explicit Callback(std::shared_ptr<std::atomic<bool>> registered) noexcept
      : state_(std::move(registered)) {}

  std::shared_ptr<std::atomic<bool>> state_;
};

}  // namespace ferry
