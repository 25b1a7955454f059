#pragma once

#include <cstddef>
#include <utility>
#include <vector>

#include "ferry/buffer.hpp"
#include "ferry/error.hpp"
#include "ferry/tag.hpp"

// What receives give, and the errors that hand a buffer back.

namespace ferry {

/// A message in memory that Ferry allocated.
struct Message {
  Message(Tag sent_under, Buffer payload) noexcept : tag(sent_under), data(std::move(payload)) {}

  Tag tag;
  Buffer data;
};

/// A message in the first `size` bytes of the caller's buffer, which comes back whole.
struct Filled {
  Filled(Tag sent_under, std::size_t length, Buffer target) noexcept
      : tag(sent_under), size(length), buffer(std::move(target)) {}

  Tag tag;
  std::size_t size;
  Buffer buffer;
};

/// A message of several frames. They share one allocation, and each starts at a multiple of 16.
struct Frames {
  Frames(Tag sent_under, std::vector<Buffer> buffers) noexcept
      : tag(sent_under), frames(std::move(buffers)) {}

  Tag tag;
  std::vector<Buffer> frames;
};

/// A failed send, with the data that it was given.
template <class T>
struct SendError : Error {
  explicit SendError(const Error& error, T unsent = {}) noexcept
      : Error(error), buffer(std::move(unsent)) {}

  T buffer;
};

/// A failed receive, with the buffer that it was given. The contents may have been overwritten.
struct RecvError : Error {
  explicit RecvError(const Error& error, Buffer target = {}, std::size_t length = 0) noexcept
      : Error(error), buffer(std::move(target)), message_size(length) {}

  Buffer buffer;
  std::size_t message_size;  ///< Set for `truncated` and `too_short`.
};

}  // namespace ferry
