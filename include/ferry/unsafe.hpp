#pragma once

#include <concepts>
#include <cstddef>
#include <utility>

#include "ferry/buffer.hpp"

namespace ferry::unsafe {

/// Lends Ferry memory that it does not own. The caller keeps that memory valid, and leaves it alone
/// while an operation holds the buffer, until `on_release` runs. That happens once, on the thread
/// that drops the last part of the buffer, and must not throw.
template <std::invocable OnRelease>
Buffer borrow(void* pointer, std::size_t size, OnRelease on_release) {
  struct Loan final : detail::Storage, detail::Pooled {
    explicit Loan(OnRelease&& callback) : notify(std::move(callback)) {}
    ~Loan() override { notify(); }
    OnRelease notify;
  };
  return detail::Access::make<Buffer>(
      detail::Slice(detail::Ref<detail::Storage>::adopt(new Loan(std::move(on_release))),
                    {static_cast<std::byte*>(pointer), size}));
}

}  // namespace ferry::unsafe
