#pragma once

#include <algorithm>
#include <array>
#include <optional>
#include <string_view>

#include "ferry/tensor.hpp"

// Element types as the buffer protocol writes them.

namespace ferry::python {

struct Format {
  ElementType type;
  const char* text;
};

/// The first entry of a type is the one to export. The size of a `long` depends on the prefix.
inline constexpr auto formats = [] {
  using enum ElementType;
  return std::to_array<Format>(
      {{boolean, "?"}, {int8, "b"},    {int16, "h"},      {int32, "i"},       {int64, "l"},
       {uint8, "B"},   {uint16, "H"},  {uint32, "I"},     {uint64, "L"},      {float16, "e"},
       {float32, "f"}, {float64, "d"}, {complex64, "Zf"}, {complex128, "Zd"}, {uint8, "c"},
       {int32, "l"},   {uint32, "L"},  {int64, "q"},      {uint64, "Q"},      {int64, "n"},
       {uint64, "N"}});
}();

/// Null for a type that the protocol lacks.
inline const char* format_of(ElementType type) noexcept {
  const auto* found = std::ranges::find(formats, type, &Format::type);
  return found != formats.end() ? found->text : nullptr;
}

inline std::optional<ElementType> type_of(std::string_view format, std::size_t size) noexcept {
  if (format.starts_with('@') || format.starts_with('=') || format.starts_with('<'))
    format.remove_prefix(1);
  for (const Format& each : formats) {
    if (each.text == format && size_of(each.type) == size) return each.type;
  }
  return std::nullopt;
}

}  // namespace ferry::python
