#pragma once

#include <string>

#include "core/os/fd.hpp"
#include "core/os/tls.hpp"
#include "core/runtime/admission_queue.hpp"
#include "core/runtime/loop.hpp"
#include "ferry/task.hpp"

namespace ferry::detail {

/// A connection's socket during the handshake, before a link takes it over. It carries short
/// messages, each preceded by a 16-bit length. It never reads more than was asked for, so the
/// link's first frame stays in the socket.
class SetupChannel final : Tls::Carrier {
 public:
  /// If `admission` is given, the TLS key exchange waits for its turn in that queue.
  SetupChannel(Loop& loop, Fd socket, AdmissionQueue* admission = nullptr) noexcept
      : loop_(loop), admission_(admission), socket_(std::move(socket)) {}
  SetupChannel(SetupChannel&&) = default;
  SetupChannel& operator=(SetupChannel&&) = delete;
  ~SetupChannel() { send_unsent(); }

  /// On a Unix socket, `descriptor` is passed along with the message unless it is -1.
  Task<Result<void>> send(const std::string& message, int descriptor = -1);
  Task<Result<std::string>> receive();

  static std::string framed(const std::string& message);

  /// Raw bytes, with no length prefix. `read_some` returns between 1 and `most` bytes.
  Task<Result<void>> write(std::string bytes, int descriptor = -1);
  Task<Result<std::string>> read_some(std::size_t most);
  Task<Result<std::string>> read(std::size_t size);

  /// Like `write`, but saves a system call on each side: the bytes go with the next ones that are
  /// written, or else when the channel waits for the peer or gives up its socket.
  Result<void> write_later(const std::string& bytes);

  [[nodiscard]] bool peer_has_hung_up() const noexcept;

  /// Runs a TLS handshake in which both sides prove the secret. Later messages go over TLS.
  Task<Result<void>> authenticate(std::shared_ptr<const Credentials> credentials, bool dialler);

  /// Any thread. Sends a short final message without waiting. The message is lost if the socket has
  /// no room, which a new socket always has.
  void send_last(const std::string& message) noexcept;

  /// After `keep_encrypting`, `take_tls` hands the TLS session to a link that sends its frames on
  /// this socket. Otherwise `take_tls` returns null.
  void keep_encrypting() noexcept { keeps_tls_ = true; }
  std::unique_ptr<Tls> take_tls() noexcept { return keeps_tls_ ? std::move(tls_) : nullptr; }

  /// The descriptor that came with the last message, if any.
  Fd take_descriptor() noexcept { return std::move(received_descriptor_); }

  [[nodiscard]] int socket() const noexcept { return socket_.get(); }
  Fd take_socket() noexcept {
    send_unsent();
    return std::move(socket_);
  }

 private:
  ssize_t pull(std::span<std::byte> room) noexcept override;
  void push(std::span<const std::byte> bytes) noexcept override;
  [[nodiscard]] bool enqueue(const std::string& bytes) noexcept;
  Task<Result<void>> flush(int descriptor = -1);
  void send_unsent() noexcept;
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

/// The error for a handshake message that cannot be parsed.
Error malformed_setup_message();

}  // namespace ferry::detail
