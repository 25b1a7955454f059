#pragma once

#include <string>

#include "core/os/fd.hpp"
#include "core/os/tls.hpp"
#include "core/runtime/admission_queue.hpp"
#include "core/runtime/loop.hpp"
#include "ferry/task.hpp"

namespace ferry::detail {

/// The dialled socket before a link takes it over: short messages, each behind a 16-bit length.
/// It never reads past what was asked for, so the link finds its first frame untouched.
class SetupChannel final : Tls::Carrier {
 public:
  /// With `admission`, the key exchange waits for its turn there.
  SetupChannel(Loop& loop, Fd socket, AdmissionQueue* admission = nullptr) noexcept
      : loop_(loop), admission_(admission), socket_(std::move(socket)) {}

  /// A Unix socket can carry a `descriptor` too.
  Task<Result<void>> send(const std::string& message, int descriptor = -1);
  Task<Result<std::string>> receive();

  static std::string framed(const std::string& message);

  /// Bytes without a length. `read_some` gives between 1 and `most`.
  Task<Result<void>> write(std::string bytes, int descriptor = -1);
  Task<Result<std::string>> read_some(std::size_t most);
  Task<Result<std::string>> read(std::size_t size);

  /// Has both sides prove the secret, and carries all that follows over TLS.
  Task<Result<void>> authenticate(std::shared_ptr<const Credentials> credentials, bool dialler);

  /// Sends a short last message if the socket has room, as a new one does. Any thread.
  void send_last(const std::string& message) noexcept;

  /// The link is to go on with TLS if it uses the socket itself.
  void keep_encrypting() noexcept { keeps_tls_ = true; }
  std::unique_ptr<Tls> take_tls() noexcept { return keeps_tls_ ? std::move(tls_) : nullptr; }

  /// The descriptor that came with the last message, if any.
  Fd take_descriptor() noexcept { return std::move(received_descriptor_); }

  [[nodiscard]] int socket() const noexcept { return socket_.get(); }
  Fd take_socket() noexcept { return std::move(socket_); }

 private:
  ssize_t pull(std::span<std::byte> room) noexcept override;
  void push(std::span<const std::byte> bytes) noexcept override;
  [[nodiscard]] bool enqueue(const std::string& bytes) noexcept;
  Task<Result<void>> flush(int descriptor = -1);
  Task<Result<void>> await_more(int cause);

  Loop& loop_;
  AdmissionQueue* admission_;
  Fd socket_;
  Fd received_descriptor_;
  std::unique_ptr<Tls> tls_;
  bool keeps_tls_ = false;
  std::string unsent_;
  std::string peeked_;
};

/// The error for a set-up message that cannot be read.
Error malformed_setup_message();

}  // namespace ferry::detail
