#pragma once

#include <cstring>
#include <memory>
#include <span>

#include "core/memory/buffer.hpp"
#include "transports/tcp/buffer_pool.hpp"

namespace ferry::detail::tcp {

/// A queue of bytes on their way to or from a socket. It borrows a block from the worker's pool
/// only while it has contents, so an idle link holds no buffer memory.
class ByteQueue {
 public:
  explicit ByteQueue(BufferPool& pool) noexcept : pool_(pool) {}

  /// Takes a block from the pool, unless the queue has one. Returns false if there is no memory.
  [[nodiscard]] bool borrow() noexcept { return block_ || (block_ = pool_.take()); }

  [[nodiscard]] bool empty() const noexcept { return begin_ == end_; }
  [[nodiscard]] std::size_t size() const noexcept { return end_ - begin_; }

  [[nodiscard]] std::span<const std::byte> contents() const noexcept {
    return {empty() ? nullptr : block_->data() + begin_, size()};
  }

  /// Returns room for `count` more bytes, or an empty span if `borrow` fails. The contents plus
  /// `count` must fit in one block. Call `commit` with the number of bytes written.
  std::span<std::byte> reserve(std::size_t count) {
    if (!borrow()) return {};
    if (end_ + count > BufferPool::block_size) {
      std::memmove(block_->data(), block_->data() + begin_, size());
      end_ -= std::exchange(begin_, 0);
    }
    return {block_->data() + end_, count};
  }
  void commit(std::size_t count) noexcept { end_ += count; }

  /// Call it only after a successful `borrow`.
  void append(std::span<const std::byte> bytes) {
    copy_bytes(reserve(bytes.size()).data(), bytes);
    commit(bytes.size());
  }

  /// Removes bytes from the front. They stay readable until the next `reserve` or
  /// `release_if_empty`.
  void consume(std::size_t count) noexcept { begin_ += count; }

  void release_if_empty() {
    if (!block_ || !empty()) return;
    begin_ = end_ = 0;
    pool_.give_back(std::move(block_));
  }

 private:
  BufferPool& pool_;
  std::unique_ptr<BufferPool::Block> block_;
  std::size_t begin_ = 0;
  std::size_t end_ = 0;
};

}  // namespace ferry::detail::tcp
