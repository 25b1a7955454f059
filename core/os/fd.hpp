#pragma once

#include <fcntl.h>
#include <unistd.h>

#include <string_view>
#include <utility>

#include "core/diagnostics/error.hpp"
#include "core/os/forks.hpp"
#include "ferry/result.hpp"

namespace ferry::detail {

/// An owned file descriptor.
class Fd {
 public:
  Fd() = default;
  /// Takes over `number`, and moves it above 2 if need be. Otherwise, in a program that has closed
  /// its standard streams, a socket could take the place of one and get what the program prints.
  explicit Fd(int number) noexcept : number_(number) {
    if (number < 0) return;
    if (number <= STDERR_FILENO) {
      number_ = ::fcntl(number, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
      ::close(number);
    }
    if (number_ >= 0) keep_from_children(number_);
  }
  Fd(Fd&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  Fd& operator=(Fd other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~Fd() {
    if (number_ < 0) return;
    stop_keeping(number_);
    ::close(number_);
  }

  /// Takes what a system call returned: a descriptor, or -1 with `errno`.
  static Result<Fd> from(int returned, std::string_view action) {
    Fd owned(returned);
    if (!owned) return os_error(action);
    return owned;
  }

  explicit operator bool() const noexcept { return number_ >= 0; }
  [[nodiscard]] int get() const noexcept { return number_; }

 private:
  int number_ = -1;
};

}  // namespace ferry::detail
