#include "transports/setup_channel.hpp"

#include <poll.h>

#include "core/memory/fields.hpp"
#include "core/os/socket.hpp"
#include "core/runtime/waits.hpp"
#include "ferry/try.hpp"

namespace ferry::detail {
namespace {

/// For a read or a write that has just failed.
Error socket_failure() {
  const bool hung_up = errno == ECONNRESET || errno == EPIPE;
  return os_error(hung_up ? "the other side hung up during the handshake"
                          : "the socket failed during the handshake",
                  errno, Errc::refused);
}

}  // namespace

std::string SetupChannel::framed(const std::string& message) {
  return pack(static_cast<std::uint16_t>(message.size())) + message;
}

Task<Result<void>> SetupChannel::send(const std::string& message, int descriptor) {
  return write(framed(message), descriptor);
}

Task<Result<std::string>> SetupChannel::receive() {
  std::uint16_t size = 0;
  FERRY_CO_TRY(const std::string prefix, co_await read(sizeof size));
  if (!unpack(prefix, size)) co_return malformed_setup_message();
  co_return co_await read(size);
}

ssize_t SetupChannel::pull(std::span<std::byte> room) noexcept {
  if (peeked_.empty()) return receive_with_descriptor(socket(), room, received_descriptor_);
  const std::size_t size = peeked_.copy(reinterpret_cast<char*>(room.data()), room.size());
  peeked_.erase(0, size);
  return static_cast<ssize_t>(size);
}

void SetupChannel::push(std::span<const std::byte> bytes) noexcept {
  unsent_.append(reinterpret_cast<const char*>(bytes.data()), bytes.size());
}

bool SetupChannel::enqueue(const std::string& bytes) noexcept {
  if (tls_) return tls_->write(*this, std::as_bytes(std::span(bytes))) >= 0;
  unsent_ += bytes;
  return true;
}

Task<Result<void>> SetupChannel::flush(int descriptor) {
  while (!unsent_.empty()) {
    const ssize_t sent =
        send_with_descriptor(socket(), std::as_bytes(std::span(unsent_)), descriptor);
    if (sent >= 0) {
      unsent_.erase(0, static_cast<std::size_t>(sent));
      descriptor = -1;
      continue;
    }
    if (!would_block()) co_return socket_failure();
    FERRY_CO_TRY(co_await descriptor_ready(loop_, socket(), EPOLLOUT));
  }
  co_return {};
}

Task<Result<void>> SetupChannel::write(std::string bytes, int descriptor) {
  if (!enqueue(bytes)) co_return malformed_setup_message();
  co_return co_await flush(descriptor);
}

void SetupChannel::send_last(const std::string& message) noexcept {
  if (enqueue(framed(message))) send_unsent();
}

Result<void> SetupChannel::write_later(const std::string& bytes) {
  if (!enqueue(bytes)) return malformed_setup_message();
  return {};
}

// It does not wait. What the socket has no room for is lost, but a new socket always has room.
void SetupChannel::send_unsent() noexcept {
  if (socket_ && !unsent_.empty())
    send_with_descriptor(socket(), std::as_bytes(std::span(unsent_)), -1);
  unsent_.clear();
}

bool SetupChannel::peer_has_hung_up() const noexcept {
  pollfd asked{socket(), POLLRDHUP, 0};
  return ::poll(&asked, 1, 0) == 1;
}

// Handles a read that returned no bytes, with `cause` as its errno: waits until the socket is
// readable, or returns the error.
Task<Result<void>> SetupChannel::await_more(int cause) {
  errno = cause;
  if (errno == EBADMSG) co_return malformed_setup_message();
  if (!would_block()) co_return socket_failure();
  if (!unsent_.empty()) {
    FERRY_CO_TRY(co_await flush());
  }
  co_return co_await descriptor_ready(loop_, socket(), EPOLLIN);
}

Task<Result<void>> SetupChannel::authenticate(std::shared_ptr<const Credentials> credentials,
                                              bool dialler) {
  const Error unproved = credentials->mismatch();
  if (!dialler) {
    FERRY_CO_TRY(peeked_, co_await read(Tls::opening_size));
    if (!Tls::is_modest_opening(peeked_)) co_return unproved;
  }
  // Join the queue only after the other side has sent something, so that a silent peer cannot take
  // up a turn.
  if (admission_ != nullptr) {
    FERRY_CO_TRY(co_await admission_->wait());
  }
  FERRY_CO_TRY(tls_, Tls::create(std::move(credentials), dialler));
  while (true) {
    const ssize_t outcome = tls_->handshake(*this);
    const int cause = outcome == 0 ? ECONNRESET : errno;
    // Flush even after a failure, so that the other side gets the TLS alert.
    const Result<void> flushed = co_await flush();
    if (outcome < 0 && cause == EBADMSG) co_return unproved;
    if (outcome > 0 || !flushed) co_return flushed;
    FERRY_CO_TRY(co_await await_more(cause));
  }
}

// Reads at most 1 KiB at a time, so that a forged length cannot cause a large allocation.
Task<Result<std::string>> SetupChannel::read_some(std::size_t most) {
  std::string bytes(std::min<std::size_t>(most, 1024), '\0');
  const auto room = std::as_writable_bytes(std::span(bytes));
  while (true) {
    const ssize_t received = tls_ ? tls_->read(*this, room) : pull(room);
    if (received > 0) co_return bytes.substr(0, static_cast<std::size_t>(received));
    FERRY_CO_TRY(co_await await_more(received == 0 ? ECONNRESET : errno));
  }
}

Task<Result<std::string>> SetupChannel::read(std::size_t size) {
  std::string bytes;
  while (bytes.size() < size) {
    FERRY_CO_TRY(const std::string part, co_await read_some(size - bytes.size()));
    bytes += part;
  }
  co_return bytes;
}

Error malformed_setup_message() {
  return {Errc::protocol_error, "the other side sent a malformed handshake message"};
}

}  // namespace ferry::detail
