#pragma once

#include <unistd.h>

#include <string_view>
#include <utility>

#include "core/error.hpp"
#include "ferry/result.hpp"

namespace ferry::detail {

/// An owned file descriptor.
class Fd {
 public:
  Fd() = default;
  explicit Fd(int number) noexcept : number_(number) {}
  Fd(Fd&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  Fd& operator=(Fd other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~Fd() {
    if (number_ >= 0) ::close(number_);
  }

  /// Takes what a system call returned: a descriptor, or -1 with `errno`.
  static Result<Fd> from(int returned, std::string_view action) {
    if (returned < 0) return os_error(action);
    return Fd(returned);
  }

  explicit operator bool() const noexcept { return number_ >= 0; }
  [[nodiscard]] int get() const noexcept { return number_; }

 private:
  int number_ = -1;
};

}  // namespace ferry::detail
