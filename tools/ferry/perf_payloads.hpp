#pragma once

#include <fmt/core.h>

#include <algorithm>
#include <cstring>

#include "tools/ferry/perf_plan.hpp"

namespace ferry::tools {

inline constexpr Tag data_tag = 1;

/// Up to this size a program would use `send_copy`, and above it hand over its memory.
inline constexpr std::uint64_t largest_copied = 8 << 10;

/// Calls `visit(part, expected)` for each word of message number `index`, until it returns false.
template <class Visit>
bool for_each_word(std::span<std::byte> bytes, std::uint64_t index, Visit visit) {
  std::uint64_t word = (index + 1) * 0x9e3779b97f4a7c15;
  for (; bytes.size() >= sizeof word;
       bytes = bytes.subspan(sizeof word), word += 0x0123456789abcdef) {
    if (!visit(bytes.first<sizeof word>(), word)) return false;
  }
  return bytes.empty() || visit(bytes, word);
}

inline void write_pattern(Buffer& buffer, std::uint64_t index) {
  for_each_word(buffer.bytes(), index, [](auto part, std::uint64_t word) {
    std::memcpy(part.data(), &word, part.size());
    return true;
  });
}

inline Result<void> check_pattern(Buffer& buffer, std::uint64_t index) {
  const bool intact = for_each_word(buffer.bytes(), index, [](auto part, std::uint64_t word) {
    return std::memcmp(part.data(), &word, part.size()) == 0;
  });
  if (intact) return {};
  return Error(Errc::protocol_error,
               fmt::format("message {} arrived with other bytes than were sent", index));
}

/// Memory that has been written, so that no page fault is timed and no page is the shared zero one.
inline Result<Buffer> touched_buffer(std::uint64_t size, std::uint64_t index = ~std::uint64_t{1}) {
  FERRY_TRY(Buffer buffer, Buffer::allocate(size));
  write_pattern(buffer, index);
  return buffer;
}

/// The two ways to send message after message. Without `verify`, all have the same bytes.
class CopyingSource {
 public:
  CopyingSource(Buffer buffer, bool verify) : buffer_(std::move(buffer)), verify_(verify) {}

  Future<void> send(const Endpoint& peer, std::uint64_t index) {
    if (verify_) write_pattern(buffer_, index);
    return peer.send_copy(data_tag, buffer_.bytes());
  }

 private:
  Buffer buffer_;
  bool verify_;
};

class SharingSource {
 public:
  SharingSource(Buffer buffer, bool verify) : bytes_(std::move(buffer).freeze()), verify_(verify) {}

  Future<void, SendError<Bytes>> send(const Endpoint& peer, std::uint64_t index) {
    if (verify_)
      bytes_ = touched_buffer(bytes_.size(), index).expect("allocate a message").freeze();
    return peer.send(data_tag, bytes_);
  }

 private:
  Bytes bytes_;
  bool verify_;
};

}  // namespace ferry::tools
