#pragma once

#include <string>
#include <string_view>

namespace ferry::testing {

/// A blocking TCP socket on 127.0.0.1, for playing something that is not Ferry.
class RawSocket {
 public:
  static RawSocket listen();
  static RawSocket connect(const std::string& address);

  RawSocket(const RawSocket&) = delete;
  RawSocket& operator=(const RawSocket&) = delete;
  ~RawSocket();

  [[nodiscard]] RawSocket accept() const;
  [[nodiscard]] std::string address() const;
  [[nodiscard]] int descriptor() const noexcept { return fd_; }

  void write(std::string_view bytes) const;

  /// Up to `size` bytes; fewer only if the other side has closed.
  [[nodiscard]] std::string read(std::size_t size) const;
  [[nodiscard]] std::string read_to_end() const { return read(1 << 20); }

 private:
  explicit RawSocket(int fd) noexcept : fd_(fd) {}

  int fd_;
};

/// All that a dialler with no secret sends to get a `tcp` link. That is a preamble and a hello
/// (messages, a context id, a timeout, "tcp", no address secret, no greeting, no encryption), and
/// then empty messages that ask for the acceptance and for the link.
inline std::string plain_handshake() {
  return std::string("FERRY\x1a\r\n\1\0\1\0\0\61\0\1", 16) + std::string(24, '\1') +
         std::string("\3\0tcp", 5) + std::string(23, '\0');
}

}  // namespace ferry::testing
