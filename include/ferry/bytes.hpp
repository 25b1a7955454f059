#pragma once

#include <cstddef>
#include <span>
#include <string_view>
#include <utility>

#include "ferry/detail/storage.hpp"
#include "ferry/result.hpp"

namespace ferry {

class Buffer;

/// Read-only memory, shared by its copies and slices, for resending and fan-out. It comes from
/// `Buffer::freeze`, and may be copied and dropped on any thread.
class Bytes {
 public:
  Bytes() = default;

  /// These abort if memory runs out.
  static Bytes copy_of(std::span<const std::byte> bytes);
  static Bytes copy_of(std::string_view text);

  [[nodiscard]] std::size_t size() const noexcept { return state_.bytes.size(); }
  [[nodiscard]] bool empty() const noexcept { return state_.bytes.empty(); }

  [[nodiscard]] Device device() const noexcept { return state_.device(); }
  [[nodiscard]] MemoryKind kind() const noexcept { return state_.kind(); }
  [[nodiscard]] const void* data() const& noexcept { return state_.bytes.data(); }
  void data() const&& = delete;

  /// Views are valid only while this object lives, so they do not compile on a temporary. Asking
  /// for a view of `device` memory aborts.
  [[nodiscard]] std::span<const std::byte> bytes() const& noexcept { return state_.host_view(); }
  [[nodiscard]] std::string_view text() const& noexcept { return state_.text(); }
  void bytes() const&& = delete;
  void text() const&& = delete;

  /// As `Buffer::copy_to`.
  [[nodiscard]] Result<Buffer> copy_to(Device target) const;

  /// Shares `length` bytes from `offset` on. A range outside this one is `invalid_argument`.
  [[nodiscard]] Result<Bytes> slice(std::size_t offset, std::size_t length) const;

 private:
  friend detail::Access;
  explicit Bytes(detail::Slice slice) noexcept : state_(std::move(slice)) {}

  detail::Slice state_;
};

}  // namespace ferry
