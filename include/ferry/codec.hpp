#pragma once

// How a type with an encoding of its own becomes part of a method. docs/calls.md lists the types
// that need nothing.

namespace ferry {

/// Specialize it for a default-constructible type, with these members:
///
///     static std::string name();                          // Both programs must give the same.
///     static std::string encode(const T& value);          // Or a vector of std::byte.
///     static Result<T> decode(std::span<const std::byte> bytes);
///
/// An exception from them fails only that call.
template <class T>
struct CodecTraits;

}  // namespace ferry
