#pragma once

#include <array>
#include <cstdint>
#include <cstring>
#include <optional>
#include <span>

#include "ferry/buffer.hpp"

// The bytes of a method's request, reply or streamed item. One large `Bytes` in it can be an
// *attachment*: that travels uncopied as the message's payload, and the rest as its header.

namespace ferry::detail::typed {

class Encoder : Immovable {
 public:
  // NOLINTNEXTLINE(modernize-use-equals-default): that would have `Encoder{}` zero `small_`.
  Encoder() noexcept {}

  /// These throw `std::bad_alloc` if memory runs out.
  void put(const void* bytes, std::size_t size) {
    if (size > static_cast<std::size_t>(end_ - next_)) [[unlikely]] {
      grow(size);
    }
    if (size > 0) std::memcpy(next_, bytes, size);
    next_ += size;
  }

  /// LEB128.
  void put_number(std::uint64_t number) {
    for (; number >= 0x80; number >>= 7) put_byte(static_cast<std::uint8_t>(number | 0x80));
    put_byte(static_cast<std::uint8_t>(number));
  }

  void put_sized(std::span<const std::byte> bytes) {
    put_number(bytes.size());
    put(bytes.data(), bytes.size());
  }

  void put_bytes(const Bytes& bytes);

  /// Runs `write(*this)`, which completes the message, and keeps what it throws as the failure.
  template <class Write>
  void finish_with(Write write) noexcept {
    try {
      write(*this);
      if (!attachment_.empty()) [[unlikely]] {
        place_attachment();
      }
    } catch (...) {
      fail_with_exception();
    }
  }

  void fail(const Error& error) { failure_ = error; }
  [[nodiscard]] const std::optional<Error>& failure() const noexcept { return failure_; }

  [[nodiscard]] bool has_attachment() const noexcept { return !attachment_.empty(); }
  [[nodiscard]] std::span<const std::byte> written() const noexcept { return {begin_, next_}; }

  /// The two parts of the message. The header is valid while the encoder is. So is a payload
  /// without storage, which `owned` copies.
  [[nodiscard]] std::span<const std::byte> header() const noexcept {
    return has_attachment() ? written() : std::span<const std::byte>();
  }
  [[nodiscard]] Bytes payload() const noexcept {
    if (has_attachment()) return attachment_;
    return Access::make<Bytes>(Slice(Access::state(large_).storage, {begin_, next_}));
  }

  /// How deeply containers are nested at this point.
  unsigned depth = 0;

 private:
  void put_byte(std::uint8_t byte) { put(&byte, 1); }
  void grow(std::size_t more);
  void place_attachment();
  void fail_with_exception() noexcept;

  std::array<std::byte, 256> small_;
  std::byte* begin_ = small_.data();
  std::byte* next_ = begin_;
  std::byte* end_ = begin_ + small_.size();
  Buffer large_;
  Bytes attachment_;
  std::size_t attachment_at_ = 0;  ///< The offset of its size in what was written.
  std::optional<Error> failure_;
};

/// `payload`, or a copy of it if it has no storage.
inline Bytes owned(Bytes payload) {
  return Access::state(payload).storage ? std::move(payload) : Bytes::copy_of(payload.bytes());
}

/// Each `take` returns false if the bytes are malformed.
class Decoder {
 public:
  Decoder() = default;
  Decoder(Buffer&& header, Buffer&& payload) noexcept
      : memory_(std::move(Access::state(header.empty() ? payload : header))),
        attachment_(std::move(payload).freeze()) {
    // Only an attachment may be in device memory.
    if (memory_.kind() == MemoryKind::device) memory_ = {};
  }

  [[nodiscard]] std::size_t left() const noexcept { return memory_.bytes.size(); }
  [[nodiscard]] bool at_end() const noexcept { return left() == 0 && attachment_.empty(); }

  [[nodiscard]] bool take(void* target, std::size_t size) noexcept {
    if (size > left()) return false;
    if (size > 0) std::memcpy(target, memory_.bytes.data(), size);
    memory_.bytes = memory_.bytes.subspan(size);
    return true;
  }

  [[nodiscard]] bool take_number(std::uint64_t& number) noexcept {
    number = 0;
    for (unsigned shift = 0; shift < 64; shift += 7) {
      std::uint8_t byte = 0;
      if (!take(&byte, 1)) return false;
      number |= std::uint64_t{byte & 0x7fU} << shift;
      if (byte < 0x80) return true;
    }
    return false;
  }

  /// The view is valid while the decoder is.
  [[nodiscard]] bool take_sized(std::span<const std::byte>& bytes) noexcept {
    std::uint64_t size = 0;
    if (!take_number(size) || size > left()) return false;
    bytes = memory_.bytes.first(size);
    memory_.bytes = memory_.bytes.subspan(size);
    return true;
  }

  [[nodiscard]] bool take_bytes(Bytes& bytes) noexcept;

  /// One byte can stand for a large element, so the memory for one value's elements has a limit.
  void begin_value() noexcept { memory_left_ = (std::uint64_t{64} << 20) + 64 * left(); }
  [[nodiscard]] bool take_memory(std::uint64_t count, std::size_t size) noexcept;

  unsigned depth = 0;
  /// Why a `take` has failed, if more is known than that the bytes are malformed.
  std::optional<Error> failure;

 private:
  Slice memory_;
  Bytes attachment_;
  std::uint64_t memory_left_ = 0;
};

/// A limit on recursive types, so that a peer cannot overflow the stack.
inline constexpr unsigned deepest_nesting = 100;
Error nested_too_deeply();

}  // namespace ferry::detail::typed
