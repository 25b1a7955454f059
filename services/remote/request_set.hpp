#pragma once

#include <bit>
#include <cstdint>
#include <map>

namespace ferry::detail {

/// A set of one actor's request numbers. An actor numbers its requests consecutively, so this is a
/// sparse bitmap.
class RequestSet {
 public:
  /// Up to 64 neighbouring numbers: bit n of `members` stands for `first` + n.
  struct Block {
    std::uint64_t first;
    std::uint64_t members;

    static Block of(std::uint64_t number) noexcept {
      return {number / 64 * 64, std::uint64_t{1} << number % 64};
    }

    template <class F>
    void for_each(F visit) const {
      for (std::uint64_t left = members; left != 0; left &= left - 1)
        visit(first + static_cast<std::uint64_t>(std::countr_zero(left)));
    }
  };

  void insert(std::uint64_t number) {
    const Block block = Block::of(number);
    std::uint64_t& members = blocks_[block.first];
    if ((members & block.members) == 0) ++size_;
    members |= block.members;
  }

  /// Returns those that were in the set.
  Block erase(Block block) {
    const auto found = blocks_.find(block.first);
    block.members &= found != blocks_.end() ? found->second : 0;
    if (block.members == 0) return block;
    size_ -= static_cast<std::size_t>(std::popcount(block.members));
    found->second &= ~block.members;
    if (found->second == 0) blocks_.erase(found);
    return block;
  }
  bool erase(std::uint64_t number) { return erase(Block::of(number)).members != 0; }

  template <class F>
  void for_each_block(F visit) const {
    for (const auto& [first, members] : blocks_) visit(Block{first, members});
  }

  [[nodiscard]] bool contains(std::uint64_t number) const {
    const Block block = Block::of(number);
    const auto found = blocks_.find(block.first);
    return found != blocks_.end() && (found->second & block.members) != 0;
  }
  [[nodiscard]] std::size_t size() const noexcept { return size_; }
  [[nodiscard]] bool empty() const noexcept { return size_ == 0; }

 private:
  std::map<std::uint64_t, std::uint64_t> blocks_;
  std::size_t size_ = 0;
};

}  // namespace ferry::detail
