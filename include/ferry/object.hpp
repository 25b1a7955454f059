#pragma once

#include <functional>

#include "ferry/actor/types.hpp"

// Objects of any type that CAF can inspect: standard containers, and types with an `inspect`
// overload. The bytes are CAF's binary form, which does not name the type, so both sides must
// agree on it. Actor handles cannot be sent this way.

namespace ferry {
namespace detail {

Result<Buffer> save_object(const std::function<caf::error(Sink&)>& save);
Result<void> load_object(std::span<const std::byte> bytes,
                         const std::function<caf::error(ByteSource&)>& load);
Future<void> send_serialized(const Endpoint& peer, Tag tag, Result<Buffer> bytes);

}  // namespace detail

template <class T>
Result<Buffer> serialize(const T& object) {
  // CAF's inspectors take a non-const reference even when they only read.
  return detail::save_object([&object](detail::Sink& sink) {
    return detail::run_inspector(sink, const_cast<T&>(object));
  });
}

/// Bytes that are not exactly one `T` are `wrong_type`.
template <std::default_initializable T>
Result<T> deserialize(ByteSpan bytes) {
  T object{};
  FERRY_TRY(detail::load_object(bytes.get(), [&object](detail::ByteSource& source) {
    return detail::run_inspector(source, object);
  }));
  return object;
}

/// Serializes `object` before it returns, and completes as `Endpoint::send_copy` does.
template <class T>
Future<void> send_object(const Endpoint& peer, Tag tag, const T& object) {
  return detail::send_serialized(peer, tag, serialize(object));
}

/// A message that does not deserialize as a `T` is `wrong_type`, and stays receivable.
template <std::default_initializable T>
Future<T> recv_object(const Endpoint& peer, const TagPattern& pattern) {
  return detail::decode(peer.recv(pattern),
                        [](const Buffer& data) { return deserialize<T>(data.bytes()); });
}

}  // namespace ferry
