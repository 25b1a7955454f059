#pragma once

#include <concepts>
#include <string_view>
#include <type_traits>
#include <utility>
#include <variant>

#include "ferry/detail/panic.hpp"
#include "ferry/error.hpp"

namespace ferry {

/// A `T` or an error. Reading the one that is absent aborts with a message, in every build type.
/// `E` is `Error`, or derives from it to carry something back to the caller.
template <class T, class E = Error>
class [[nodiscard]] Result {
  static constexpr bool has_value = !std::is_void_v<T>;
  using Stored = std::conditional_t<has_value, T, std::monostate>;

 public:
  using ValueType = T;
  using ErrorType = E;

  Result()
    requires(!has_value)
  = default;

  template <class U = Stored>
    requires(has_value && std::convertible_to<U, Stored> &&
             !std::derived_from<std::remove_cvref_t<U>, E> &&
             !std::same_as<std::remove_cvref_t<U>, Result>)
  Result(U&& value) : state_(std::in_place_index<0>, std::forward<U>(value)) {}

  Result(E error) : state_(std::in_place_index<1>, std::move(error)) {}

  /// Keeps the error and lets go of whatever it carried.
  template <std::derived_from<E> Richer>
    requires(!std::same_as<Richer, E>)
  Result(Result<T, Richer>&& other)
      : state_(other ? State(std::in_place_index<0>, std::move(other.stored()))
                     : State(std::in_place_index<1>, other.error())) {}

  [[nodiscard]] bool ok() const noexcept { return state_.index() == 0; }
  explicit operator bool() const noexcept { return ok(); }

  Stored& operator*() & noexcept { return stored(); }
  const Stored& operator*() const& noexcept { return stored(); }
  T operator*() && noexcept { return static_cast<T>(std::move(stored())); }
  Stored* operator->() noexcept { return &stored(); }
  const Stored* operator->() const noexcept { return &stored(); }

  E& error() & noexcept { return failure(*this); }
  [[nodiscard]] const E& error() const& noexcept { return failure(*this); }
  E error() && noexcept { return std::move(failure(*this)); }

  /// The value; on an error, aborts with `what` and the error's sentence.
  T expect(std::string_view what) && noexcept {
    if (!ok()) detail::panic(what, to_string(error()));
    return static_cast<T>(std::move(stored()));
  }

  /// Applies `function` to the value, and passes an error through.
  template <class F>
  auto map(F function) && {
    using Mapped = Result<decltype(apply(function)), E>;
    if (!ok()) return Mapped(std::move(error()));
    if constexpr (std::is_void_v<typename Mapped::ValueType>) {
      apply(function);
      return Mapped();
    } else {
      return Mapped(apply(function));
    }
  }

  /// Like `map`, for a function that itself returns a `Result`.
  template <class F>
  auto and_then(F function) && {
    using Next = decltype(apply(function));
    return ok() ? apply(function) : Next(std::move(error()));
  }

 private:
  template <class, class>
  friend class Result;
  using State = std::variant<Stored, E>;

  template <class Self>
  static auto& success(Self& self) noexcept {
    if (!self.ok()) [[unlikely]] {
      detail::panic("read the value of a failed Result", to_string(self.error()));
    }
    return *std::get_if<0>(&self.state_);
  }

  template <class Self>
  static auto& failure(Self& self) noexcept {
    if (self.state_.index() != 1) detail::panic("read the error of a successful Result");
    return *std::get_if<1>(&self.state_);
  }

  Stored& stored() noexcept { return success(*this); }
  [[nodiscard]] const Stored& stored() const noexcept { return success(*this); }

  template <class F>
  auto apply(F& function) {
    if constexpr (has_value) {
      return function(std::move(stored()));
    } else {
      return function();
    }
  }

  State state_;
};

namespace detail {

/// `Result<R>`, unless `R` is a `Result` already.
template <class R>
struct Flatten {
  using Type = Result<R>;
};
template <class T, class E>
struct Flatten<Result<T, E>> {
  using Type = Result<T, E>;
};
template <class R>
using AsResult = typename Flatten<R>::Type;

}  // namespace detail
}  // namespace ferry
