#pragma once

// Recognizes `Task` types without including task.hpp.

namespace ferry {

template <class T = void>
class Task;

namespace detail {

template <class T>
inline constexpr bool is_task = false;
template <class T>
inline constexpr bool is_task<Task<T>> = true;

/// Rejects at compile time a coroutine that is given as a plain callback, where nothing starts it.
template <class Returned>
constexpr void refuse_task() noexcept {
  static_assert(!is_task<Returned>, "this coroutine would never run: give it to Worker::spawn");
}

}  // namespace detail
}  // namespace ferry
