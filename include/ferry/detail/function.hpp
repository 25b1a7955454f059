#pragma once

#include <concepts>
#include <memory>
#include <type_traits>
#include <utility>

#include "ferry/detail/is_task.hpp"
#include "ferry/detail/list.hpp"

namespace ferry::detail {

template <class Signature>
class Function;

/// Like `std::function`, for callables that own move-only things such as handles and buffers.
template <class R, class... Args>
class Function<R(Args...)> {
 public:
  Function() = default;

  template <class F>
    requires(!std::same_as<F, Function> && std::is_invocable_r_v<R, F&, Args...>)
  Function(F callable) : target_(std::make_unique<Holder<F>>(std::move(callable))) {
    if constexpr (std::is_void_v<R>) refuse_task<std::invoke_result_t<F&, Args...>>();
  }

  explicit operator bool() const noexcept { return target_ != nullptr; }
  R operator()(Args... args) const { return target_->call(std::forward<Args>(args)...); }

 private:
  struct Target : Immovable {
    virtual ~Target() = default;
    virtual R call(Args... args) = 0;
  };

  template <class F>
  struct Holder final : Target {
    explicit Holder(F held) : callable(std::move(held)) {}
    R call(Args... args) override { return static_cast<R>(callable(std::forward<Args>(args)...)); }
    F callable;
  };

  std::unique_ptr<Target> target_;
};

}  // namespace ferry::detail
