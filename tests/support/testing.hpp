#pragma once

#include <doctest/doctest.h>

#include <chrono>
#include <cstdint>
#include <ferry/ferry.hpp>
#include <functional>
#include <optional>
#include <ostream>
#include <string>
#include <vector>

#include "tests/support/process.hpp"

namespace ferry::testing {

using namespace std::chrono_literals;

inline constexpr std::size_t kib = 1 << 10;
inline constexpr std::size_t mib = 1 << 20;

/// Ends the test with a failure at the caller's line.
[[noreturn]] void fail_test(const std::string& why, const char* file, int line);

/// Has CTest report the test as skipped, unless it also fails. Return from the test afterwards.
void skip(const std::string& why);

/// The value of a result or a future that must succeed.
template <class T, class E>
T ok(Result<T, E> result, const char* file = __builtin_FILE(), int line = __builtin_LINE()) {
  if (!result) fail_test(to_string(result.error()), file, line);
  return *std::move(result);
}

template <class T, class E>
T ok(Future<T, E> future, const char* file = __builtin_FILE(), int line = __builtin_LINE()) {
  return ok(future.wait(), file, line);
}

/// The error of one that must fail with `code`.
template <class T, class E>
E fails(Result<T, E> result, Errc code, const char* file = __builtin_FILE(),
        int line = __builtin_LINE()) {
  const std::string expected = "expected " + std::string(to_string(code));
  if (result) fail_test(expected + ", but it succeeded", file, line);
  if (result.error().code() != code)
    fail_test(expected + ", but got " + to_string(result.error()), file, line);
  return std::move(result).error();
}

template <class T, class E>
E fails(Future<T, E> future, Errc code, const char* file = __builtin_FILE(),
        int line = __builtin_LINE()) {
  return fails(future.wait(), code, file, line);
}

/// Checks that `text` has `part` in it.
void check_mentions(std::string_view text, std::string_view part,
                    const char* file = __builtin_FILE(), int line = __builtin_LINE());

inline void check_mentions(const Error& error, std::string_view part,
                           const char* file = __builtin_FILE(), int line = __builtin_LINE()) {
  check_mentions(error.message(), part, file, line);
}

inline std::string text_of(const Buffer& buffer) { return std::string(buffer.text()); }
inline std::string text_of(const Message& message) { return text_of(message.data); }

/// Bytes that differ for each seed and never repeat within a message.
Buffer pattern(std::size_t size, std::uint64_t seed = 0);
bool has_pattern(std::span<const std::byte> bytes, std::size_t size, std::uint64_t seed = 0);

inline bool has_pattern(const Message& message, std::size_t size, std::uint64_t seed = 0) {
  return has_pattern(message.data.bytes(), size, seed);
}

std::size_t heap_in_use();

/// Code for another process: a new run of this program calls it, and exits with 0 if none of its
/// assertions failed.
using Routine = void (*)(const std::vector<std::string>& arguments);
std::vector<std::string> command_for(Routine routine, std::vector<std::string> arguments = {});

/// A function of this program as text that means the same in another run of it.
std::string encode_function(void (*function)());
void (*decode_function(const std::string& text))();

}  // namespace ferry::testing
