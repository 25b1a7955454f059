#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include "ferry/tensor.hpp"
#include "python/native/interpreter.hpp"

// The application's arrays as Ferry's buffers and tensors, by the buffer protocol or DLPack. Each
// keeps its array alive until Ferry drops it.

namespace ferry::python {

enum class Use : std::uint8_t {
  read,   ///< An array that is not contiguous is packed into a copy.
  write,  ///< The array must be writable and contiguous.
  keep,   ///< Like `read`, but Ferry may hand it out as writable. So a read-only one is copied.
};

Buffer borrow_buffer(nb::handle array, Use use);
Tensor borrow_tensor(nb::handle array, Use use);

inline Bytes borrow_bytes(nb::handle array) { return borrow_buffer(array, Use::read).freeze(); }

/// For data that a receiver in this process would share: a copy in host memory, unless the
/// application cannot change it.
Bytes snapshot_of(nb::handle array);

/// A view for the length of one call to Ferry, for data that is quicker to copy than to keep alive.
class SmallView {
 public:
  static constexpr Py_ssize_t largest = 8192;

  explicit SmallView(nb::handle array) noexcept;
  SmallView(const SmallView&) = delete;
  ~SmallView() { PyBuffer_Release(&view_); }

  /// False if the array is larger, or needs any of `borrow_buffer`'s checks and conversions.
  explicit operator bool() const noexcept { return is_small_; }
  [[nodiscard]] std::span<const std::byte> bytes() const noexcept {
    return {static_cast<const std::byte*>(view_.buf), static_cast<std::size_t>(view_.len)};
  }

 private:
  Py_buffer view_{};
  bool is_small_ = false;
};

/// `borrow_bytes`, or a copy if the array is small.
Bytes payload_of(nb::handle array);

/// From a name such as "cuda:0", or `None`.
inline std::optional<Device> device_of(nb::handle name) {
  if (name.is_none()) return std::nullopt;
  return value_of(Device::named(text_of(name, "a device")));
}

}  // namespace ferry::python
