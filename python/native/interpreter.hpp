#pragma once

#include <cxxabi.h>
#include <nanobind/nanobind.h>
#include <unistd.h>

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <type_traits>
#include <utility>

#include "ferry/duration.hpp"
#include "ferry/result.hpp"

// Crossing between Ferry and the interpreter.
//
// No Python code runs inside a call to Ferry, and Ferry's threads never take the GIL. So Ferry's
// callbacks touch no Python object, and a destructor in Python cannot re-enter a worker.

namespace ferry::python {

namespace nb = nanobind;

/// For anything that may take the GIL. While the interpreter exits, it ends a daemon thread that
/// tries to, and unwinding through C++ would abort the process. Such a thread is parked instead.
template <class F>
auto enter_python(F function) {
  try {
    return function();
  } catch (abi::__forced_unwind&) {
    while (true) ::pause();
  }
}

/// `function` must not throw.
template <class F>
auto without_gil(F function) {
  PyThreadState* thread = PyEval_SaveThread();
  auto result = function();
  enter_python([thread] { PyEval_RestoreThread(thread); });
  return result;
}

/// Calls a function of one of the package's modules.
nb::object call_helper(const char* module, const char* function, const nb::tuple& arguments);

/// Raises the error as an exception of the class that its code has.
[[noreturn]] void raise(const Error& error);

template <class T, class E>
T value_of(Result<T, E> result) {
  if (!result) raise(result.error());
  if constexpr (!std::is_void_v<T>) return std::move(*result);
}

/// Text from a peer may be any bytes. Those that are not UTF-8 are replaced.
nb::str str_of(std::string_view text);

/// The view is valid while `text` is.
std::string_view text_of(nb::handle text, std::string_view what);

/// An integer from 0 to 2^64 - 1. An error calls it `what`.
std::uint64_t number_of(nb::handle number, std::string_view what);

/// From a number of seconds, 0 or more.
Duration duration_of(nb::handle seconds, std::string_view what);

}  // namespace ferry::python
