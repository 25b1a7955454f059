#pragma once

#include <concepts>
#include <cstddef>
#include <utility>

#include "ferry/buffer.hpp"

// Buffers over memory that Ferry does not own. The caller, not Ferry, keeps it valid.

namespace ferry::unsafe {

/// Lends Ferry memory that it does not own. The caller keeps that memory valid, and leaves it alone
/// while an operation holds the buffer, until `on_release` runs. That happens once, on the thread
/// that drops the last part of the buffer, and must not throw.
template <std::invocable OnRelease>
Buffer borrow(void* pointer, std::size_t size, OnRelease on_release) {
  struct BorrowedStorage final : detail::Storage, detail::Pooled {
    explicit BorrowedStorage(OnRelease&& callback) : notify(std::move(callback)) {}
    ~BorrowedStorage() override { notify(); }
    [[nodiscard]] bool is_borrowed() const noexcept override { return true; }
    OnRelease notify;
  };
  return detail::Access::make<Buffer>(
      detail::Slice(detail::Ref<detail::Storage>::adopt(new BorrowedStorage(std::move(on_release))),
                    {static_cast<std::byte*>(pointer), size}));
}

/// The same for device, pinned or managed memory. `on_release` runs on a thread of Ferry's, once no
/// copy or peer uses the memory, and not at all after an error.
template <std::invocable OnRelease>
Result<Buffer> borrow_cuda(void* pointer, std::size_t size, OnRelease on_release) {
  const auto own = [&] {
    Buffer borrowed = borrow(pointer, size, std::move(on_release));
    return std::move(detail::Access::state(borrowed).storage);
  };
  FERRY_TRY(detail::Slice memory,
            detail::adopt_cuda_memory({static_cast<std::byte*>(pointer), size}, own));
  return detail::Access::make<Buffer>(std::move(memory));
}

}  // namespace ferry::unsafe
