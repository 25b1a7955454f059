#include "transports/setup_channel.hpp"

#include "core/fields.hpp"
#include "core/socket.hpp"
#include "core/waits.hpp"
#include "ferry/try.hpp"

namespace ferry::detail {
namespace {

Error hung_up() {
  return os_error("the other side hung up during the handshake", errno, Errc::refused);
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

Task<Result<void>> SetupChannel::write(std::string bytes, int descriptor) {
  auto rest = std::as_bytes(std::span(bytes));
  while (!rest.empty()) {
    const ssize_t sent = send_with_descriptor(socket(), rest, descriptor);
    if (sent >= 0) {
      rest = rest.subspan(static_cast<std::size_t>(sent));
      descriptor = -1;
      continue;
    }
    if (!would_block()) co_return hung_up();
    FERRY_CO_TRY(co_await descriptor_ready(loop_, socket(), EPOLLOUT));
  }
  co_return {};
}

Task<Result<std::string>> SetupChannel::read_some(std::size_t most) {
  std::string bytes(most, '\0');
  while (true) {
    const ssize_t received = receive_with_descriptor(
        socket(), std::as_writable_bytes(std::span(bytes)), received_descriptor_);
    if (received > 0) co_return bytes.substr(0, static_cast<std::size_t>(received));
    if (received == 0) errno = ECONNRESET;
    if (!would_block()) co_return hung_up();
    FERRY_CO_TRY(co_await descriptor_ready(loop_, socket(), EPOLLIN));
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
