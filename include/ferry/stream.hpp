#pragma once

#include "ferry/endpoint.hpp"

// The byte stream that every endpoint has beside its messages.

namespace ferry {

/// The first `size` bytes of the caller's buffer, which comes back whole.
struct Read {
  Read(std::size_t length, Buffer target) noexcept : size(length), buffer(std::move(target)) {}

  std::size_t size;
  Buffer buffer;
};

/// An endpoint's ordered bytes, which keep no boundaries between writes. It is a handle to that
/// endpoint, and every call works from any thread. Reads are served in order, and one that is
/// cancelled, dropped or fails takes no byte.
class Stream {
 public:
  [[nodiscard]] Stream clone() const { return Stream(state_.clone()); }

  /// These complete as `Endpoint::send` and `send_copy` do. A write that fails adds no byte.
  Future<void, SendError<Buffer>> write(Buffer data) const;
  Future<void, SendError<Bytes>> write(Bytes data) const;
  Future<void> write_copy(ByteSpan data) const;

  /// Marks the end of this side's bytes; later writes are `closed`. Without it, the peer's last
  /// read fails with the error that ended the connection, so a truncated stream never looks
  /// complete.
  Future<void> finish() const;

  /// The next bytes, in the memory that they arrived in. An empty buffer means the end of the
  /// stream.
  Future<Buffer> read_some() const;

  /// At least one byte, and as many as have arrived and fit. Size 0 means the end of the stream.
  Future<Read, RecvError> read_some(Buffer buffer) const;

  /// Fills `buffer`. If the stream ends first that is `too_short`, and the rest can still be read.
  Future<Buffer, RecvError> read_exact(Buffer buffer) const;

 private:
  friend detail::Access;

  explicit Stream(Endpoint endpoint) noexcept : state_(std::move(endpoint)) {}

  Endpoint state_;
};

}  // namespace ferry
