#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <utility>

#include "ferry/buffer.hpp"
#include "ferry/detail/function.hpp"

namespace ferry {

/// Carries a move-only value in a CAF message, which has to be copyable. Copies share the value,
/// and the first `take`, on any thread, gets it.
template <class T>
class Cell {
 public:
  Cell() = default;
  explicit Cell(T value) { put(std::move(value)); }

  // A move copies, so that a cell is never without its state.
  Cell(const Cell&) = default;
  Cell& operator=(const Cell&) = default;

  /// Empty if the value has been taken.
  [[nodiscard]] std::optional<T> take() const {
    const auto give = exchange({});
    return give ? std::optional<T>(give()) : std::nullopt;
  }

  /// Replaces the contents.
  void put(T value) const {
    exchange([value = std::move(value)]() mutable { return std::move(value); });
  }

 private:
  friend detail::Access;
  using Giver = detail::Function<T()>;

  struct State {
    std::mutex mutex;
    Giver give;
  };

  /// A cell whose value is produced by `give` at the first `take`. If nobody takes it, `give` is
  /// destroyed with the cell, uncalled.
  Cell(std::in_place_t /*lazily*/, Giver give) { exchange(std::move(give)); }

  Giver exchange(Giver give) const {
    const std::lock_guard lock(state_->mutex);
    return std::exchange(state_->give, std::move(give));
  }

  std::shared_ptr<State> state_ = std::make_shared<State>();
};

using BufferCell = Cell<Buffer>;

}  // namespace ferry
