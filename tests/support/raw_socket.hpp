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

  void write(std::string_view bytes) const;

  /// Up to `size` bytes; fewer only if the other side has closed.
  [[nodiscard]] std::string read(std::size_t size) const;
  [[nodiscard]] std::string read_to_end() const { return read(1 << 20); }

 private:
  explicit RawSocket(int fd) noexcept : fd_(fd) {}

  int fd_;
};

}  // namespace ferry::testing
