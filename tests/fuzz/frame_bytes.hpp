#pragma once

#include <bit>
#include <string>

#include "core/memory/fields.hpp"
#include "protocol/frames.hpp"

// Frames as they are on the wire, for seeds.

namespace ferry::fuzzing {

inline std::string frame(detail::FrameKind kind, std::uint64_t word, const std::string& body = {},
                         Channel channel = {}) {
  return detail::pack(
             std::bit_cast<detail::Nonce>(detail::make_head(kind, word, body.size(), channel))) +
         body;
}

template <class T>
std::string raw(const T& value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

inline std::string label(std::uint8_t scope, detail::Layout layout, const std::string& header,
                         std::uint64_t call = 0) {
  return raw(detail::LabelFields{
             scope, layout, 0, {}, static_cast<std::uint32_t>(header.size()), call}) +
         header;
}

}  // namespace ferry::fuzzing
