#pragma once

#include <memory>
#include <vector>

#include "ferry/buffer.hpp"
#include "ferry/future.hpp"
#include "ferry/memory_types.hpp"

// The owner's side of remote memory. docs/remote-memory.md is the guide.

namespace ferry {
namespace detail {
class RegionState;
}

/// Memory that a worker's peers can reach with a key. It has one owner, and dropping it revokes its
/// keys. Every call works from any thread. A range outside it, or a word that is not aligned, is
/// `invalid_argument`.
///
/// A peer may write at any time, so the owner reads and writes by copies and atomics. A copy that
/// races with a peer's write can see any mix of the bytes; order them with a signal or a message.
class Region {
 public:
  Region(Region&&) noexcept = default;
  Region& operator=(Region other) noexcept {
    state_.swap(other.state_);
    return *this;
  }
  ~Region();

  [[nodiscard]] std::size_t size() const noexcept;
  [[nodiscard]] Device device() const noexcept;

  /// As `Buffer::after`, for this side's later batches and copies. It does not delay a peer's
  /// accesses. For a region in host or pinned memory it is `unsupported`.
  Result<void> after(CudaStream stream) const;

  /// A new key for the whole region, or for a range. It works on any endpoint to the region's
  /// worker.
  Future<RegionKey> grant(Rights rights) const { return grant(rights, 0, size()); }
  Future<RegionKey> grant(Rights rights, std::size_t offset, std::size_t size) const;

  /// A key for a list of ranges. The peer sees them as one region, joined in the list's order,
  /// and nothing between them. The list has 1 to 65,536 ranges, which must not overlap.
  Future<RegionKey> grant(Rights rights, std::vector<ByteRange> ranges) const;

  /// Stops new accesses under `key`. Success means that none is under way either, so no byte
  /// changes under that key afterwards. `timed_out`, after `close_timeout`, means that a peer may
  /// still be accessing the range: call this again until it succeeds.
  Future<void> revoke(const RegionKey& key) const;

  /// Revokes every key, and gives the memory back once nothing can touch it. After `close_timeout`,
  /// or when cancelled, it fails, and the memory is freed when that is safe.
  Future<Buffer> close() &&;

  /// These copy out of and into the region. For GPU memory, they and `load` block, and the owner's
  /// atomics are `unsupported`.
  Result<void> read(std::size_t offset, std::span<std::byte> target) const;
  Result<void> write(std::size_t offset, ByteSpan data) const;

  /// Reads a word atomically. Once it has seen a peer's signal, what that peer wrote before is
  /// visible.
  template <AtomicWord T>
  [[nodiscard]] Result<T> load(std::size_t offset) const {
    return load_word(offset, sizeof(T)).map(narrow<T>);
  }

  /// These return the word's old value. Name its type, as in `atomic<std::uint64_t>`.
  template <AtomicWord T>
  Result<T> atomic(std::size_t offset, AtomicOp op, std::type_identity_t<T> operand) const {
    return apply(offset, detail::Atomic::of(op, operand)).map(narrow<T>);
  }
  template <AtomicWord T>
  Result<T> compare_swap(std::size_t offset, std::type_identity_t<T> expected,
                         std::type_identity_t<T> desired) const {
    return apply(offset, detail::Atomic::of(detail::Atomic::compare_swap, desired, expected))
        .map(narrow<T>);
  }

  /// Waits until the 64-bit counter at `offset` is at least `value`, and gives its value. It does
  /// not fail when a connection ends, since any peer could signal, so give it a timeout. It can
  /// always be cancelled.
  Future<std::uint64_t> wait_until(std::size_t offset, std::uint64_t value) const;

 private:
  friend detail::Access;

  explicit Region(std::shared_ptr<detail::RegionState> state) noexcept : state_(std::move(state)) {}

  template <class T>
  static constexpr auto narrow = [](std::uint64_t word) { return static_cast<T>(word); };

  [[nodiscard]] Result<std::uint64_t> load_word(std::size_t offset, std::size_t width) const;
  Result<std::uint64_t> apply(std::size_t offset, const detail::Atomic& atomic) const;

  std::shared_ptr<detail::RegionState> state_;
};

namespace unsafe {

/// The region's memory itself, valid while `region` is. Peers write it without warning, and a write
/// through it wakes no `wait_until`.
std::span<std::byte> view(const Region& region) noexcept;
void view(const Region&& region) = delete;

}  // namespace unsafe
}  // namespace ferry
