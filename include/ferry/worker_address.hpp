#pragma once

#include <compare>
#include <functional>
#include <string>

#include "ferry/byte_span.hpp"
#include "ferry/detail/storage.hpp"
#include "ferry/result.hpp"

namespace ferry {

/// The address of one worker. It is valid while that worker lives, and never reaches another. Its
/// bytes are opaque, but form one word of printable text that suits a file or a command line.
class WorkerAddress {
 public:
  /// White space around it is ignored. Anything but a whole, undamaged address is
  /// `invalid_argument`.
  static Result<WorkerAddress> from_bytes(ByteSpan bytes);

  // A move copies, so that an address is never empty.
  WorkerAddress(const WorkerAddress&) = default;
  WorkerAddress& operator=(const WorkerAddress&) = default;

  [[nodiscard]] std::span<const std::byte> bytes() const& noexcept {
    return ByteSpan(state_).get();
  }
  void bytes() const&& = delete;
  [[nodiscard]] std::string text() const { return state_; }

  friend auto operator<=>(const WorkerAddress&, const WorkerAddress&) = default;

 private:
  friend detail::Access;

  explicit WorkerAddress(std::string text) noexcept : state_(std::move(text)) {}

  std::string state_;
};

}  // namespace ferry

template <>
struct std::hash<ferry::WorkerAddress> {
  std::size_t operator()(const ferry::WorkerAddress& address) const noexcept {
    return std::hash<std::string>()(ferry::detail::Access::state(address));
  }
};
