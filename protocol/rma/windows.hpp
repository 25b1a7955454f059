#pragma once

#include <unordered_map>

#include "protocol/rma/remote_access.hpp"
#include "protocol/wire.hpp"

namespace ferry::detail {

/// The keys that this side has opened, by slot. It wakes their owners after direct writes, and
/// tells them when a slot is no longer used.
class Windows : Immovable {
 public:
  explicit Windows(Wire& wire) noexcept : wire_(wire) {}

  /// A slot that no open key has.
  [[nodiscard]] std::uint32_t free_slot() noexcept;
  void add(Window& window) { by_slot_.emplace(window.slot, &window); }
  [[nodiscard]] Window* find(std::uint64_t slot) const noexcept;

  /// After a write that the owner's worker took no part in. `wake_owners` follows in the same turn.
  void note_written(Window& window) noexcept {
    if (!window.linked()) written_.push_back(window);
  }
  void wake_owners() noexcept;

  /// Does nothing while a mover still uses the window.
  void forget(Window& window) noexcept;

  /// Ends direct loads and stores, for a link that has closed.
  void detach_all() noexcept;
  void end() noexcept;

 private:
  Wire& wire_;
  std::unordered_map<std::uint64_t, Window*> by_slot_;
  std::uint32_t last_slot_ = 0;
  List<Window> written_;
};

}  // namespace ferry::detail
