#pragma once

#include <memory>

#include "ferry/buffer.hpp"
#include "ferry/future.hpp"
#include "ferry/memory_types.hpp"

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

  /// As `Buffer::after`, for this side's later batches and copies; no peer is held back. A region
  /// in host or pinned memory is `unsupported`.
  Result<void> after(CudaStream stream) const;

  /// A new key for all of it, or for a range. It holds on any endpoint to this region's worker.
  Future<RegionKey> grant(Rights rights) const { return grant(rights, 0, size()); }
  Future<RegionKey> grant(Rights rights, std::size_t offset, std::size_t size) const;

  /// No access starts under `key` any more. Success means that none is under way either, so no byte
  /// changes under it afterwards. `timed_out`, after `close_timeout`, means that its range is still
  /// unsafe; call this again to wait on, until it succeeds.
  Future<void> revoke(const RegionKey& key) const;

  /// Revokes every key, and gives the memory back once nothing can touch it. After `close_timeout`,
  /// or when cancelled, it fails, and the memory is freed when that is safe.
  Future<Buffer> close() &&;

  /// For GPU memory, these and `load` block, and the owner's atomics are `unsupported`.
  Result<void> read(std::size_t offset, std::span<std::byte> target) const;
  Result<void> write(std::size_t offset, ByteSpan data) const;

  /// What a peer wrote before it signalled is visible once this has seen the signal.
  template <AtomicWord T>
  [[nodiscard]] Result<T> load(std::size_t offset) const {
    return load_word(offset, sizeof(T)).map(narrow<T>);
  }

  /// These give what the word held. Name its type, as in `atomic<std::uint64_t>`.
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

  /// The 64-bit counter at `offset`, once it is at least `value`. It waits for no peer in
  /// particular, so a peer's ending does not fail it: give it a timeout. Cancelling always wins.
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
