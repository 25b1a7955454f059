#pragma once

#include <cstddef>
#include <memory>
#include <utility>

#include "ferry/future.hpp"

// `Semaphore`, which limits how much runs at once. docs/tasks.md is the guide.

namespace ferry {

class Worker;

namespace detail {
class SemaphoreState;
}

/// Some of a semaphore's permits. Dropping it, on any thread, gives them back.
class [[nodiscard]] Permit {
 public:
  /// Holds none. Assigning this is the way to give permits back early.
  Permit() = default;
  Permit(Permit&&) noexcept = default;
  Permit& operator=(Permit other) noexcept {
    state_.swap(other.state_);
    std::swap(count_, other.count_);
    return *this;
  }
  ~Permit();

  [[nodiscard]] std::size_t count() const noexcept { return state_ ? count_ : 0; }

 private:
  friend detail::Access;
  Permit(std::shared_ptr<detail::SemaphoreState> state, std::size_t count) noexcept
      : state_(std::move(state)), count_(count) {}

  std::shared_ptr<detail::SemaphoreState> state_;
  std::size_t count_ = 0;
};

/// A fixed number of permits, for any threads. It is fair: no call overtakes one that waits, even
/// if it asks for fewer. Its futures belong to `worker`, and those that must wait fail with
/// `closed` once that has stopped.
class Semaphore {
 public:
  Semaphore(const Worker& worker, std::size_t permits);
  Semaphore(Semaphore&&) noexcept = default;
  Semaphore& operator=(Semaphore&&) noexcept = default;

  [[nodiscard]] Semaphore clone() const;

  /// More than the semaphore has in all is `invalid_argument`. A call that is cancelled, times out
  /// or is dropped keeps no permit.
  Future<Permit> acquire(std::size_t count = 1) const;

  /// `refused` where `acquire` would wait.
  Result<Permit> try_acquire(std::size_t count = 1) const;

  /// The permits that nobody holds.
  [[nodiscard]] std::size_t available() const noexcept;

  /// Calls that wait, and later ones, fail with `closed`. Permits that are held stay valid.
  void close() const noexcept;

 private:
  explicit Semaphore(std::shared_ptr<detail::SemaphoreState> state) noexcept
      : state_(std::move(state)) {}

  std::shared_ptr<detail::SemaphoreState> state_;
};

}  // namespace ferry
