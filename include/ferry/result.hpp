#pragma once

#include <concepts>
#include <memory>
#include <string_view>
#include <type_traits>
#include <utility>

#include "ferry/detail/panic.hpp"
#include "ferry/error.hpp"

namespace ferry {

/// A `T` or an error. Reading the one that is absent aborts with a message, in every build type.
/// `E` is `Error`, or derives from it to carry something back to the caller.
template <class T, class E = Error>
class [[nodiscard]] Result {
  static constexpr bool has_value = !std::is_void_v<T>;
  struct Nothing {};
  using Stored = std::conditional_t<has_value, T, Nothing>;

 public:
  using ValueType = T;
  using ErrorType = E;

  Result() noexcept
    requires(!has_value)
      : value_() {}

  template <class U = Stored>
    requires(has_value && !std::same_as<std::remove_cvref_t<U>, Result> &&
             !std::derived_from<std::remove_cvref_t<U>, E> && std::convertible_to<U, Stored>)
  Result(U&& value) : value_(std::forward<U>(value)) {}

  template <class... Args>
  explicit Result(std::in_place_t /*value*/, Args&&... args)
      : value_(std::forward<Args>(args)...) {}

  Result(E error) noexcept : error_(std::move(error)), ok_(false) {}

  /// Converts from a result with a derived error type, and drops what that carried, such as a
  /// buffer.
  template <std::derived_from<E> Richer>
    requires(!std::same_as<Richer, E>)
  Result(Result<T, Richer>&& other) {
    construct_from(std::move(other));
  }

  Result(Result&& other) noexcept { construct_from(std::move(other)); }
  Result(const Result& other)
    requires(std::is_copy_constructible_v<Stored> && std::is_copy_constructible_v<E>)
  {
    construct_from(other);
  }
  Result& operator=(Result other) noexcept {
    destroy();
    construct_from(std::move(other));
    return *this;
  }
  ~Result() { destroy(); }

  [[nodiscard]] bool ok() const noexcept { return ok_; }
  explicit operator bool() const noexcept { return ok(); }

  Stored& operator*() & noexcept { return stored(); }
  const Stored& operator*() const& noexcept { return stored(); }
  T operator*() && noexcept { return static_cast<T>(std::move(stored())); }
  Stored* operator->() & noexcept { return &stored(); }
  const Stored* operator->() const& noexcept { return &stored(); }

  /// Deleted, because `->` would let a view of a temporary's buffer outlive it. Use `*` or
  /// `expect`.
  void operator->() const&& = delete;

  E& error() & noexcept { return failure(*this); }
  [[nodiscard]] const E& error() const& noexcept { return failure(*this); }
  E error() && noexcept { return std::move(failure(*this)); }

  /// The value; on an error, aborts with `what` and the error's message.
  T expect(std::string_view what) && noexcept {
    if (!ok()) detail::panic(what, error_);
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

  template <class Other>
  void construct_from(Other&& other) {
    ok_ = other.ok_;
    if (ok_) [[likely]] {
      if constexpr (has_value) std::construct_at(&value_, std::forward<Other>(other).value_);
    } else {
      std::construct_at(&error_, std::forward<Other>(other).error_);
    }
  }

  void destroy() noexcept {
    if (ok_) [[likely]] {
      std::destroy_at(&value_);
    } else {
      std::destroy_at(&error_);
    }
  }

  template <class Self>
  static auto& success(Self& self) noexcept {
    if (!self.ok()) detail::panic("read the value of a failed Result", self.error_);
    return self.value_;
  }

  template <class Self>
  static auto& failure(Self& self) noexcept {
    if (self.ok()) detail::panic("read the error of a successful Result");
    return self.error_;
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

  // NOLINTBEGIN(readability-identifier-naming): private, through the anonymous union.
  union {
    Stored value_;
    E error_;
  };
  // NOLINTEND(readability-identifier-naming)
  bool ok_ = true;
};

/// Whether it failed with that code.
template <class T, class E>
bool operator==(const Result<T, E>& result, Errc code) noexcept {
  return !result && result.error().code() == code;
}

/// Prints "ok", with the value if that can be printed, or else the error.
template <class Traits, class T, class E>
auto& operator<<(std::basic_ostream<char, Traits>& out, const Result<T, E>& result) {
  if (!result) return out << to_string(result.error());
  out << "ok";
  if constexpr (!std::is_void_v<T> && requires { out << *result; }) out << ": " << *result;
  return out;
}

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
