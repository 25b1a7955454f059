#pragma once

#include <cstddef>
#include <span>

#include "ferry/detail/executor.hpp"

// The process's cache of freed large blocks. `malloc` gives such blocks back to the system, and
// faulting their pages in again takes ten times as long as a message takes to fill them.
//
// Any thread may take and free blocks. The cache is bounded, and keeps blocks only while a
// `LargeBlockSweeper` exists.

namespace ferry::detail {

/// At least `size` uninitialized bytes. Empty if memory has run out.
std::span<std::byte> take_large_block(std::size_t size) noexcept;

/// Takes the whole of what `take_large_block` returned.
void free_large_block(std::span<std::byte> block) noexcept;

/// Frees every block in the cache. False if there was none.
bool clear_large_blocks() noexcept;

/// Asks for huge pages if `memory` is large enough to have one.
void prefer_huge_pages(std::span<std::byte> memory) noexcept;

/// Frees the blocks that have lain in the cache for a second or two. Make it before its executor
/// runs. It works until that executor closes, and must live until then.
class LargeBlockSweeper final : Timer, Stoppable {
 public:
  explicit LargeBlockSweeper(Executor& executor);

 private:
  friend void free_large_block(std::span<std::byte> block) noexcept;

  void schedule() noexcept;
  void expire() noexcept override;
  void on_executor_close() noexcept override;

  Executor& executor_;
};

}  // namespace ferry::detail
