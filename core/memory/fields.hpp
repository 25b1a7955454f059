#pragma once

#include <bit>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>

// Packs and unpacks the fields of handshake messages. Values are little-endian, and text has a
// 16-bit length in front.

namespace ferry::detail {

static_assert(std::endian::native == std::endian::little, "the wire format is little-endian");

template <class T>
concept PlainField = std::has_unique_object_representations_v<T> && !std::is_same_v<T, bool> &&
                     !std::is_convertible_v<T, std::string_view>;

template <PlainField T>
std::span<const std::byte> bytes_of(const T& value) noexcept {
  return std::as_bytes(std::span(&value, 1));
}

inline void append_field(std::string& message, const PlainField auto& value) {
  message.append(reinterpret_cast<const char*>(&value), sizeof value);
}

/// Text is cut to 1,000 bytes.
inline void append_field(std::string& message, std::string_view text) {
  text = text.substr(0, 1000);
  append_field(message, static_cast<std::uint16_t>(text.size()));
  message += text;
}

template <class... Fields>
std::string pack(const Fields&... fields) {
  std::string message;
  (append_field(message, fields), ...);
  return message;
}

inline bool take_field(std::string_view& message, PlainField auto& value) noexcept {
  if (message.size() < sizeof value) return false;
  message.copy(reinterpret_cast<char*>(&value), sizeof value);
  message.remove_prefix(sizeof value);
  return true;
}

inline bool take_field(std::string_view& message, std::string& text) {
  std::uint16_t size = 0;
  if (!take_field(message, size) || message.size() < size) return false;
  text = message.substr(0, size);
  message.remove_prefix(size);
  return true;
}

/// False if the message is too short. What follows the fields is left for later versions to use.
template <class... Fields>
[[nodiscard]] bool unpack(std::string_view message, Fields&... fields) {
  return (take_field(message, fields) && ...);
}

}  // namespace ferry::detail
