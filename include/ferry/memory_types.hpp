#pragma once

#include <array>
#include <concepts>
#include <cstddef>
#include <cstdint>

#include "ferry/byte_span.hpp"
#include "ferry/detail/storage.hpp"
#include "ferry/result.hpp"
#include "ferry/wire_safe.hpp"

// The value types of remote memory, shared by region.hpp and remote_region.hpp.

namespace ferry {

/// What a key allows. A signal needs `write`, and an atomic needs `read_write`.
enum class Rights : std::uint8_t { read = 1, write = 2, read_write = 3 };

/// Lets a peer open part of a region. Whoever has its bytes has that access, so treat it as a
/// secret. It is `WireSafe`: send it with `send_value`, or as `bytes()`.
class RegionKey {
 public:
  RegionKey() = default;

  /// Bytes that are not a whole, undamaged key are `invalid_argument`.
  static Result<RegionKey> from_bytes(ByteSpan bytes);

  [[nodiscard]] std::span<const std::byte> bytes() const& noexcept { return state_; }
  void bytes() const&& = delete;

  friend bool operator==(const RegionKey&, const RegionKey&) = default;

 private:
  friend detail::Access;

  std::array<std::byte, 24> state_{};
};

template <>
inline constexpr bool enable_wire_safe<RegionKey> = true;

/// A part of a region.
struct ByteRange {
  std::size_t offset = 0;
  std::size_t size = 0;
};

/// One range of a batch.
struct Transfer {
  std::size_t local_offset = 0;
  std::size_t remote_offset = 0;
  std::size_t size = 0;
};

/// Adds `amount` to the 64-bit counter at `offset` in the remote region, once all the data of its
/// operation has landed or been read.
struct Signal {
  std::size_t offset = 0;
  std::uint64_t amount = 1;
};

enum class AtomicOp : std::uint8_t { add = 1, bit_and, bit_or, bit_xor, swap };

/// An integer of 32 or 64 bits.
template <class T>
concept AtomicWord =
    std::integral<T> && std::same_as<T, decltype(+T())> && (sizeof(T) == 4 || sizeof(T) == 8);

namespace detail {

/// An atomic operation, as it goes on the wire.
struct Atomic {
  static constexpr auto compare_swap = static_cast<AtomicOp>(6);
  static constexpr auto signal = static_cast<AtomicOp>(7);  ///< An add whose result is not wanted.

  template <AtomicWord T>
  static Atomic of(AtomicOp op, T operand, T expected = 0) noexcept {
    return {static_cast<std::uint64_t>(operand), static_cast<std::uint64_t>(expected), op,
            sizeof(T)};
  }

  std::uint64_t operand = 0;
  std::uint64_t expected = 0;
  AtomicOp op{};
  std::uint8_t width = 0;
  std::array<std::uint8_t, 6> unused{};
};

}  // namespace detail
}  // namespace ferry
