#pragma once

#include <algorithm>
#include <atomic>
#include <memory>
#include <vector>

#include "transports/descriptors.hpp"
#include "transports/range_list.hpp"

// A region as its owner's movers and its initiator's movers see it. Loads and stores to a mapped
// region make no virtual call, so what they check is defined here and not behind `Mover`.

namespace ferry::detail {

constexpr bool is_within(std::uint64_t offset, std::uint64_t length, std::uint64_t size) noexcept {
  return offset <= size && length <= size - offset;
}

/// The start of a region's shared file. Only the pages that are used take memory.
struct RegionControlBlock {
  static constexpr std::size_t permit_count = 16352;

  /// Set by an owner that waits for a counter and has stopped polling. A writer clears it.
  alignas(128) std::atomic<std::uint32_t> owner_sleeps;
  /// Set once the region gives no more keys, so that peers need not keep it mapped.
  std::atomic<std::uint32_t> closed;
  /// A peer starts a direct access only while its permit holds the ticket that it was given.
  alignas(128) std::array<std::atomic<std::uint32_t>, permit_count> permits;
};
static_assert(sizeof(RegionControlBlock) == 64 << 10);

/// The owner's record of which permits of a region are in use.
class PermitTable {
 public:
  /// `control` is null for a region that is not in a shared file.
  PermitTable(RegionControlBlock* control, const FileId& file) noexcept
      : control_(control), file_(file) {}

  [[nodiscard]] bool has_file() const noexcept { return file_.inode != 0; }
  [[nodiscard]] bool has_issued_any() const noexcept { return used_ > 0; }

  /// Gives `terms` a permit and the region's file. False if no permit is left.
  bool issue(Opened& terms) {
    if (free_.empty()) {
      if (used_ == control_->permits.size()) return false;
      free_.push_back(used_++);
    }
    terms.file = file_;
    terms.permit = free_.back();
    terms.ticket = last_ticket_ = std::max(last_ticket_ + 1, 1U);
    free_.pop_back();
    control_->permits[terms.permit].store(terms.ticket);
    return true;
  }

  /// Its holder starts no access after this. It is issued again only once it has been given back.
  void cancel(std::uint16_t permit) noexcept { control_->permits[permit].store(0); }
  void give_back(std::uint16_t permit) {
    cancel(permit);
    free_.push_back(permit);
  }

 private:
  RegionControlBlock* control_;
  FileId file_;
  std::vector<std::uint16_t> free_;
  std::uint16_t used_ = 0;
  std::uint32_t last_ticket_ = 0;
};

/// A peer's region that this side has opened.
class ImportedRegion {
 public:
  /// Makes the region direct. False if the file does not fit the terms.
  bool attach(std::shared_ptr<const Mapping> file) noexcept {
    const auto bytes = file->bytes();
    if (bytes.size() < sizeof(RegionControlBlock) ||
        !is_within(terms.offset, extent(), bytes.size() - sizeof(RegionControlBlock)) ||
        terms.permit >= RegionControlBlock::permit_count ||
        terms.offset % 8 != terms.misalignment) {
      return false;
    }
    control_ = reinterpret_cast<RegionControlBlock*>(bytes.data());
    memory = bytes.data() + sizeof(RegionControlBlock) + terms.offset;
    mapping_ = std::move(file);
    return true;
  }

  void detach() noexcept {
    control_ = nullptr;
    mapping_ = {};
  }

  /// The size of the memory that has all of the key's ranges.
  [[nodiscard]] std::size_t extent() const noexcept {
    return ranges.empty() ? terms.size : ranges.extent();
  }

  /// For a direct region: the address of an offset of the key.
  [[nodiscard]] std::byte* place_of(std::size_t offset) const noexcept {
    return memory + ranges.first_piece({offset, 0}).offset;
  }

  /// Whether this thread can load and store through `memory`.
  [[nodiscard]] bool is_direct() const noexcept { return control_ != nullptr; }

  /// Whether every mover has declined to import it, so that none need be asked about an access from
  /// host memory.
  [[nodiscard]] bool is_served() const noexcept { return served_; }
  void mark_served() noexcept { served_ = true; }

  /// For a direct region: whether an access may start now.
  [[nodiscard]] bool has_permit() const noexcept {
    return control_->permits[terms.permit].load(std::memory_order_acquire) == terms.ticket;
  }

  /// Whether the owner needs a frame to notice a write. Only the owner of a direct region can show
  /// that it is awake, and asking clears its flag.
  [[nodiscard]] bool owner_may_sleep() noexcept {
    if (!is_direct()) return true;
    std::atomic<std::uint32_t>& sleeps = control_->owner_sleeps;
    return sleeps.load(std::memory_order_relaxed) != 0 && sleeps.exchange(0) != 0;
  }

  /// Lets go of `device_memory`. True if its mover sends the `forget`, once nothing uses it.
  bool release_device_memory() noexcept {
    const bool was_open = device_memory && *device_memory;
    device_memory.reset();
    return was_open;
  }

  std::uint32_t slot = 0;
  Opened terms{};
  std::byte* memory = nullptr;  ///< The start of the extent.
  RangeList ranges;
  /// The memory of `terms.ipc`, from the first access that needs it; or why it cannot be had.
  std::optional<Result<Slice>> device_memory;

 private:
  std::shared_ptr<const Mapping> mapping_;
  RegionControlBlock* control_ = nullptr;
  bool served_ = false;
};

/// A position in the ranges of an access.
struct RangeCursor {
  void advance(std::span<const Transfer> ranges, std::size_t count) noexcept {
    offset += count;
    if (offset == ranges[range].size) *this = {range + 1, 0};
  }

  std::size_t range = 0;
  std::size_t offset = 0;
};

inline std::size_t size_of(std::span<const Transfer> ranges) noexcept {
  std::size_t size = 0;
  for (const Transfer& range : ranges) size += range.size;
  return size;
}

/// What a range is charged to an allowance, beside its bytes.
inline constexpr std::size_t range_overhead = 256;

/// Applies `atomic` and returns what the word held. Its operation is a known one, and `place` is
/// aligned for it.
inline std::uint64_t perform(const Atomic& atomic, std::byte* place) noexcept {
  const auto on = [&atomic]<class T>(T* address) -> std::uint64_t {
    const std::atomic_ref<T> word(*address);
    const auto operand = static_cast<T>(atomic.operand);
    auto expected = static_cast<T>(atomic.expected);
    if (atomic.op == AtomicOp::bit_and) return word.fetch_and(operand);
    if (atomic.op == AtomicOp::bit_or) return word.fetch_or(operand);
    if (atomic.op == AtomicOp::bit_xor) return word.fetch_xor(operand);
    if (atomic.op == AtomicOp::swap) return word.exchange(operand);
    if (atomic.op != Atomic::compare_swap) return word.fetch_add(operand);
    word.compare_exchange_strong(expected, operand);
    return expected;
  };
  return atomic.width == 4 ? on(reinterpret_cast<std::uint32_t*>(place))
                           : on(reinterpret_cast<std::uint64_t*>(place));
}

}  // namespace ferry::detail
