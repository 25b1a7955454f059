#pragma once

#include <concepts>
#include <cstddef>
#include <span>
#include <string_view>

namespace ferry {

/// A parameter that accepts a span of bytes or any text. The bytes need to stay valid only until
/// the call returns.
class ByteSpan {
 public:
  ByteSpan() = default;

  template <class T>
    requires std::convertible_to<const T&, std::span<const std::byte>>
  ByteSpan(const T& bytes) noexcept : bytes_(bytes) {}

  template <class T>
    requires(std::convertible_to<const T&, std::string_view> && !std::is_null_pointer_v<T>)
  ByteSpan(const T& text) noexcept
      : bytes_(std::as_bytes(std::span<const char>(std::string_view(text)))) {}

  [[nodiscard]] std::span<const std::byte> get() const noexcept { return bytes_; }

 private:
  std::span<const std::byte> bytes_;
};

}  // namespace ferry
