#pragma once

#include <string_view>

#include "ferry/error.hpp"

// The errors that futures and tasks themselves can end with.

namespace ferry::detail {

/// The exception in flight as an `Errc::exception`. Call it from a `catch` block.
Error current_exception_error(std::string_view thrower);

Error worker_stopped_error();
Error would_deadlock_error();
Error inherited_error();

}  // namespace ferry::detail
