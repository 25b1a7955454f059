#pragma once

#include <array>
#include <atomic>
#include <concepts>
#include <cstdint>
#include <functional>
#include <string_view>
#include <type_traits>

// Tags, channels and the patterns that receives match them with.

namespace ferry {
namespace detail {

/// FNV-1a. Part of the wire format: peers must hash a name alike.
constexpr std::uint64_t hash_name(std::string_view name) noexcept {
  std::uint64_t hash = 0xcbf29ce484222325;
  for (const char letter : name) hash = (hash ^ static_cast<unsigned char>(letter)) * 0x100000001b3;
  return hash;
}

/// The hashes of the names whose text this process remembers, for errors and dumps. Literals have a
/// table of their own, so that a stream of generated names does not push them out.
using NotedHashes = std::array<std::atomic<std::uint64_t>, 1024>;
extern std::array<NotedHashes, 2> noted_hashes;
[[gnu::cold]] void note_name(std::uint64_t hash, std::string_view name, bool literal) noexcept;

/// Nearly every name is in its hash's slot or the next, and then this makes no call.
inline void note_if_new(std::uint64_t hash, std::string_view name, bool literal) noexcept {
  const NotedHashes& noted = noted_hashes[literal ? 1 : 0];
  if (noted[hash % noted.size()].load(std::memory_order_relaxed) != hash) [[unlikely]] {
    if (noted[(hash + 1) % noted.size()].load(std::memory_order_relaxed) != hash)
      note_name(hash, name, literal);
  }
}

template <class T>
constexpr std::uint64_t hash_and_note(const T& name) noexcept {
  const std::string_view text = name;
  const std::uint64_t hash = hash_name(text);
  if (!std::is_constant_evaluated())
    note_if_new(hash, text, std::is_array_v<T> && text.size() + 1 == sizeof(T));
  return hash;
}

class Spaces;

template <class T>
concept Number = std::integral<T> || std::is_enum_v<T>;

template <class T>
concept Name = std::convertible_to<const T&, std::string_view> && !std::is_null_pointer_v<T>;

}  // namespace detail

/// A separate set of tags, so that libraries can share an endpoint. The default is channel 0.
class Channel {
 public:
  constexpr Channel() = default;
  constexpr explicit Channel(std::uint32_t number) noexcept : number_(number) {}

  /// A name stands for a number of 2^31 or more.
  template <detail::Name T>
  constexpr explicit Channel(const T& name) noexcept
      : number_(static_cast<std::uint32_t>(detail::hash_and_note(name)) | 0x8000'0000U) {}

  [[nodiscard]] constexpr std::uint32_t number() const noexcept { return number_; }
  friend constexpr bool operator==(Channel, Channel) = default;

 private:
  std::uint32_t number_ = 0;
};

/// What a message is sent under: a 64-bit number or a name. A name never equals a number.
class Tag {
 public:
  constexpr Tag() = default;

  template <detail::Number T>
  constexpr Tag(T number) noexcept : value_(static_cast<std::uint64_t>(number)) {}

  template <detail::Name T>
  constexpr Tag(const T& name) noexcept : value_(detail::hash_and_note(name)), scope_(1) {}

  /// The same tag in another channel.
  [[nodiscard]] constexpr Tag in(Channel channel) const noexcept {
    return {value_, channel, scope_};
  }

  /// The number, or the hash of the name.
  [[nodiscard]] constexpr std::uint64_t value() const noexcept { return value_; }
  [[nodiscard]] constexpr bool named() const noexcept { return (scope_ & 1U) != 0; }
  [[nodiscard]] constexpr Channel channel() const noexcept { return channel_; }
  friend constexpr bool operator==(Tag, Tag) = default;

 private:
  friend detail::Spaces;
  constexpr Tag(std::uint64_t value, Channel channel, std::uint32_t scope) noexcept
      : value_(value), channel_(channel), scope_(scope) {}

  std::uint64_t value_ = 0;
  Channel channel_;
  std::uint32_t scope_ = 0;  ///< 1 for a name. The library uses the other bits.
};

/// The tags that a receive accepts, all in one channel. The default is `any_tag`.
class TagPattern {
 public:
  constexpr TagPattern() = default;

  /// Exactly this tag.
  template <class T>
    requires std::convertible_to<const T&, Tag>
  constexpr TagPattern(const T& tag) noexcept : tag_(tag), mask_(~std::uint64_t{0}), any_(false) {}

  /// Numbered tags that agree with `value` in the bits of `mask`. It never matches a name.
  static constexpr TagPattern masked(std::uint64_t value, std::uint64_t mask) noexcept {
    TagPattern pattern(value & mask);
    pattern.mask_ = mask;
    return pattern;
  }

  /// The same pattern in another channel.
  [[nodiscard]] constexpr TagPattern in(Channel channel) const noexcept {
    TagPattern pattern = *this;
    pattern.tag_ = tag_.in(channel);
    return pattern;
  }

  [[nodiscard]] constexpr Tag tag() const noexcept { return tag_; }
  [[nodiscard]] constexpr std::uint64_t mask() const noexcept { return mask_; }
  [[nodiscard]] constexpr bool matches_any() const noexcept { return any_; }
  friend constexpr bool operator==(const TagPattern&, const TagPattern&) = default;

 private:
  friend detail::Spaces;

  Tag tag_;
  std::uint64_t mask_ = 0;
  bool any_ = true;
};

/// Every number and every name in channel 0, or in another with `any_tag.in(channel)`.
inline constexpr TagPattern any_tag;

}  // namespace ferry

template <>
struct std::hash<ferry::Tag> {
  std::size_t operator()(ferry::Tag tag) const noexcept {
    return tag.value() + tag.channel().number() * std::uint64_t{0x9e3779b97f4a7c15};
  }
};
