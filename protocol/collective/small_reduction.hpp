#pragma once

#include <array>

#include "core/memory/buffer.hpp"
#include "protocol/collective/reductions.hpp"
#include "protocol/collective/summary.hpp"

namespace ferry::detail {

/// The `Summary` of a small `all_reduce` or of a barrier, for as long as every rank agrees. It
/// sends the same messages and gives the same bits, and is quicker because it allocates nothing.
class SmallReduction : Immovable {
 public:
  using Data = Summary::Data;

  /// `data` has at most `Summary::capacity(1)` bytes. `reducer` may be null if it has none.
  [[gnu::always_inline]] SmallReduction(int rank, Signature signature,
                                        std::span<const std::int64_t> shape, Data data,
                                        Reducer reducer) noexcept
      : reducer_(reducer),
        data_offset_(sizeof(Head) + shape.size_bytes()),
        size_(data_offset_ + data.size()) {
    signature.dimensions = static_cast<std::uint8_t>(shape.size());
    const Head head{signature, rank, Summary::State::with_data};
    std::memcpy(own_, &head, sizeof head);
    copy_bytes(own_ + sizeof head, std::as_bytes(shape));
    copy_bytes(own_ + data_offset_, data);
  }

  [[nodiscard]] Data message() const noexcept { return {own_, size_}; }
  [[nodiscard]] Data data() const noexcept { return message().subspan(data_offset_); }

  /// As `Summary::merge`. False, with nothing changed, if the peer has made another call.
  [[gnu::always_inline]] bool try_merge(int rank, const Butterfly::Round& round,
                                        Data theirs) noexcept {
    if (theirs.size() != size_ || !has_same_call(theirs.data())) return false;
    const std::size_t size = size_ - data_offset_;
    const std::byte* higher = theirs.data();
    if (round.peer < rank) {
      copy_bytes(spare_, theirs.first(data_offset_));
      copy_bytes(spare_ + data_offset_, theirs.subspan(data_offset_));
      std::swap(own_, spare_);
      higher = spare_;
    }
    if (size > 0 && !round.covers(rank)) reducer_(own_ + data_offset_, higher + data_offset_, size);
    return true;
  }

 private:
  using Head = Summary::Head;

  static constexpr std::size_t capacity =
      sizeof(Head) + Tensor::max_rank * sizeof(std::int64_t) + Summary::capacity(1);

  [[gnu::always_inline]] bool has_same_call(const std::byte* theirs) const noexcept {
    constexpr std::size_t word = sizeof(std::int64_t);
    bool same = std::memcmp(own_, theirs, sizeof(Signature)) == 0 &&
                own_[offsetof(Head, state)] == theirs[offsetof(Head, state)];
    for (std::size_t offset = sizeof(Head); offset < data_offset_; offset += word)
      same &= std::memcmp(own_ + offset, theirs + offset, word) == 0;
    return same;
  }

  alignas(std::max_align_t) std::array<std::byte, 2 * capacity> memory_;
  std::byte* own_ = memory_.data();
  std::byte* spare_ = memory_.data() + capacity;
  Reducer reducer_;
  std::size_t data_offset_;
  std::size_t size_;
};

}  // namespace ferry::detail
