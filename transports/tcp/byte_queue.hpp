#pragma once

#include <array>
#include <cstring>
#include <memory>
#include <span>
#include <vector>

#include "core/memory/buffer.hpp"

namespace ferry::detail::tcp {

/// Bytes on their way to or from a socket. It has memory only while it has contents, borrowed from
/// a stock that a worker's links share, so an idle link holds none.
class ByteQueue {
 public:
  static constexpr std::size_t capacity = std::size_t{640} << 10;
  using Block = std::array<std::byte, capacity>;
  using Stock = std::vector<std::unique_ptr<Block>>;

  explicit ByteQueue(Stock& stock) noexcept : stock_(stock) {}

  [[nodiscard]] bool empty() const noexcept { return begin_ == end_; }
  [[nodiscard]] std::size_t size() const noexcept { return end_ - begin_; }

  [[nodiscard]] std::span<const std::byte> contents() const noexcept {
    return {empty() ? nullptr : block_->data() + begin_, size()};
  }

  /// Room for `count` more bytes, which must fit within the capacity. `commit` adds those written.
  std::span<std::byte> reserve(std::size_t count) {
    if (!block_) borrow();
    if (end_ + count > capacity) {
      std::memmove(block_->data(), block_->data() + begin_, size());
      end_ -= std::exchange(begin_, 0);
    }
    return {block_->data() + end_, count};
  }
  void commit(std::size_t count) noexcept { end_ += count; }

  void append(std::span<const std::byte> bytes) {
    copy_bytes(reserve(bytes.size()).data(), bytes);
    commit(bytes.size());
  }

  /// The bytes stay readable until the next `reserve` or `release_if_empty`.
  void consume(std::size_t count) noexcept { begin_ += count; }

  void release_if_empty() {
    if (!block_ || !empty()) return;
    begin_ = end_ = 0;
    if (stock_.size() < most_in_stock) stock_.push_back(std::move(block_));
    block_.reset();
  }

 private:
  static constexpr std::size_t most_in_stock = 8;

  void borrow() {
    if (stock_.empty()) {
      block_ = std::make_unique_for_overwrite<Block>();
    } else {
      block_ = std::move(stock_.back());
      stock_.pop_back();
    }
  }

  Stock& stock_;
  std::unique_ptr<Block> block_;
  std::size_t begin_ = 0;
  std::size_t end_ = 0;
};

}  // namespace ferry::detail::tcp
