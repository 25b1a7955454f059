#pragma once

#include <utility>

#include "ferry/result.hpp"

// Macros that return early on an error. They are statements, not expressions, because GCC 12
// crashes on co_await in a statement expression.

/// `FERRY_TRY(result)` returns the error, if `result` holds one.
/// `FERRY_TRY(auto name, result)` also moves the value into a declaration or an lvalue.
/// An argument with a comma outside parentheses needs parentheses of its own.
#define FERRY_TRY(...) FERRY_DETAIL_TRY(return, __VA_ARGS__)

/// `FERRY_TRY` for coroutines. A `Task<void>` cannot return an error: use `Task<Result<void>>`.
#define FERRY_CO_TRY(...) FERRY_DETAIL_TRY(co_return, __VA_ARGS__)

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are keywords and declarations.
#define FERRY_DETAIL_JOIN_TOKENS(a, b) a##b
#define FERRY_DETAIL_JOIN(a, b) FERRY_DETAIL_JOIN_TOKENS(a, b)
#define FERRY_DETAIL_THIRD(first, second, third, ...) third
#define FERRY_DETAIL_TRY(leave, ...)                                       \
  FERRY_DETAIL_THIRD(__VA_ARGS__, FERRY_DETAIL_BIND, FERRY_DETAIL_CHECK, ) \
  (leave, FERRY_DETAIL_JOIN(ferry_tried_, __COUNTER__), __VA_ARGS__)
#define FERRY_DETAIL_CHECK(leave, tried, result) \
  do {                                           \
    auto tried = (result);                       \
    if (!tried) leave std::move(tried).error();  \
  } while (false)
#define FERRY_DETAIL_BIND(leave, tried, target, result) \
  auto tried = (result);                                \
  if (!tried) leave std::move(tried).error();           \
  target = std::move(*tried)
// NOLINTEND(bugprone-macro-parentheses)
