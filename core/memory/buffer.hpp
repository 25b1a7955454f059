#pragma once

#include <cstddef>
#include <cstring>
#include <memory>
#include <span>

#include "core/memory/small_storage.hpp"
#include "ferry/buffer.hpp"
#include "ferry/detail/executor.hpp"

// The library's own ways to allocate and copy buffers.

namespace ferry::detail {

/// An uninitialized buffer. The caller must write every byte before anyone else sees it.
Result<Buffer> allocate_for_overwrite(std::size_t size);

/// `Buffer::copy_of`, with running out of memory as an error.
Result<Buffer> try_copy_of(std::span<const std::byte> bytes);

/// The same with an empty slice for an error.
Slice allocate_or_nothing(std::size_t size) noexcept;

/// Whether the system's limits would let this process map `size` more bytes, with 16 MiB to spare.
bool has_headroom(std::uint64_t size) noexcept;

/// Wraps `buffer` so that its owner is destroyed from `executor`'s ready queue. Use it when a
/// mailbox keeps an application's buffer, because destroying the owner can run user code, which is
/// not allowed in the middle of matching.
Buffer released_later(Executor& executor, Buffer buffer);

/// The first `size` bytes of `buffer`, which has at least that many.
inline Buffer shrink(Buffer buffer, std::size_t size) noexcept {
  Slice& slice = Access::state(buffer);
  slice.bytes = slice.bytes.first(size);
  return buffer;
}

/// glibc copies more than this with `rep movsb`. On AMD's processors, that halves the speed of
/// copies into and out of a ring.
inline constexpr std::size_t copy_piece = 2048;
void copy_in_pieces(std::byte* target, std::span<const std::byte> source) noexcept;

/// `memcpy` that accepts an empty span with a null pointer, and is quick for a word or two.
[[gnu::always_inline]] inline void copy_bytes(std::byte* target,
                                              std::span<const std::byte> source) noexcept {
  const std::size_t size = source.size();
  if (size >= 8 && size <= 16) {
    std::memcpy(target, source.data(), 8);
    std::memcpy(target + size - 8, source.data() + size - 8, 8);
  } else if (size > copy_piece) {
    copy_in_pieces(target, source);
  } else if (size > 0) {
    std::memcpy(target, source.data(), size);
  }
}

/// `try_copy_of` for the message path: it fills `empty`, and returns false if memory has run out.
[[gnu::always_inline]] inline bool copy_into(Buffer& empty,
                                             std::span<const std::byte> bytes) noexcept {
  if (bytes.empty()) [[unlikely]] {
    return true;
  }
  Slice& slice = Access::state(empty);
  if (bytes.size() <= largest_small) [[likely]] {
    std::construct_at(&slice, SmallStorage::make(bytes.size()));
  } else {
    slice = allocate_or_nothing(bytes.size());
    if (!slice.storage) return false;
  }
  copy_bytes(slice.bytes.data(), bytes);
  return true;
}

}  // namespace ferry::detail
