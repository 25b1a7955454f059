#pragma once

#include <unordered_map>

#include "protocol/rma/remote_access.hpp"
#include "protocol/wire.hpp"

namespace ferry::detail {

/// The keys that this side has opened, by slot. It wakes their owners after direct writes, and
/// tells them when a slot is no longer used.
class ImportedKeys : Immovable {
 public:
  explicit ImportedKeys(Wire& wire) noexcept : wire_(wire) {}

  /// A slot that no open key has.
  [[nodiscard]] std::uint32_t free_slot() noexcept;
  void add(ImportedKey& imported) { by_slot_.emplace(imported.slot, &imported); }
  [[nodiscard]] ImportedKey* find(std::uint64_t slot) const noexcept;

  /// After a write that the owner's worker took no part in. `wake_owners` follows in the same turn.
  void note_written(ImportedKey& imported) noexcept {
    if (!imported.linked()) written_.push_back(imported);
  }
  void wake_owners() noexcept;

  /// Does nothing while a mover still uses the imported key.
  void forget(ImportedKey& imported) noexcept;

  /// Ends direct loads and stores, for a link that has closed.
  void detach_all() noexcept;
  void end() noexcept;

 private:
  Wire& wire_;
  std::unordered_map<std::uint64_t, ImportedKey*> by_slot_;
  std::uint32_t last_slot_ = 0;
  List<ImportedKey> written_;
};

}  // namespace ferry::detail
