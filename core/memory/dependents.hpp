#pragma once

// The dependents of memory that outlives its storages; see `Storage::backing`.

namespace ferry::detail {

/// False until the first dependent has been set.
[[nodiscard]] bool may_have_dependents() noexcept;

/// Any thread. Call it just before the memory of `anchor` is freed.
void drop_dependents_of(const void* anchor) noexcept;

}  // namespace ferry::detail
