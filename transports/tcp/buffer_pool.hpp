#pragma once

#include <array>
#include <memory>
#include <new>

#include "ferry/detail/function.hpp"
#include "ferry/error.hpp"

namespace ferry::detail::tcp {

/// The I/O buffers that one worker's TCP links share. The pool keeps a few idle blocks, so that
/// steady traffic allocates nothing.
class BufferPool {
 public:
  static constexpr std::size_t block_size = std::size_t{640} << 10;
  using Block = std::array<std::byte, block_size>;

  static Error exhausted() { return {Errc::out_of_memory, "there is no memory for a TCP buffer"}; }

  /// `on_exhausted` is called whenever `take` fails, until `close`.
  explicit BufferPool(Function<void(const Error&)> on_exhausted) noexcept
      : on_exhausted_(std::move(on_exhausted)) {}

  /// Null if there is no memory for another block.
  std::unique_ptr<Block> take() noexcept {
    if (idle_count_ > 0) return std::move(idle_[--idle_count_]);
    std::unique_ptr<Block> block(new (std::nothrow) Block);
    if (!block && on_exhausted_) on_exhausted_(exhausted());
    return block;
  }

  void give_back(std::unique_ptr<Block> block) noexcept {
    if (idle_count_ < idle_.size()) idle_[idle_count_++] = std::move(block);
  }

  /// Frees the idle blocks and stops reporting failures. Called when the transport stops.
  void close() noexcept {
    idle_ = {};
    idle_count_ = 0;
    on_exhausted_ = {};
  }

  [[nodiscard]] std::size_t idle_bytes() const noexcept { return idle_count_ * block_size; }

 private:
  std::array<std::unique_ptr<Block>, 8> idle_;
  std::size_t idle_count_ = 0;
  Function<void(const Error&)> on_exhausted_;
};

}  // namespace ferry::detail::tcp
