#pragma once

#include <string>

#include "core/fd.hpp"
#include "core/loop.hpp"
#include "ferry/task.hpp"

namespace ferry::detail {

/// The dialled socket before a link takes it over: short messages, each behind a 16-bit length.
/// It never reads past what was asked for, so the link finds its first frame untouched.
class SetupChannel {
 public:
  SetupChannel(Loop& loop, Fd socket) noexcept : loop_(loop), socket_(std::move(socket)) {}

  /// A Unix socket can carry a `descriptor` too.
  Task<Result<void>> send(const std::string& message, int descriptor = -1);
  Task<Result<std::string>> receive();

  static std::string framed(const std::string& message);

  /// Bytes without a length. `read_some` gives between 1 and `most`.
  Task<Result<void>> write(std::string bytes, int descriptor = -1);
  Task<Result<std::string>> read_some(std::size_t most);
  Task<Result<std::string>> read(std::size_t size);

  /// The descriptor that came with the last message, if any.
  Fd take_descriptor() noexcept { return std::move(received_descriptor_); }

  [[nodiscard]] int socket() const noexcept { return socket_.get(); }
  Fd take_socket() noexcept { return std::move(socket_); }

 private:
  Loop& loop_;
  Fd socket_;
  Fd received_descriptor_;
};

/// The error for a set-up message that cannot be read.
Error malformed_setup_message();

}  // namespace ferry::detail
