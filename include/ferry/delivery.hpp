#pragma once

#include <cstdint>

namespace ferry {

/// When the handler of an active message or a call starts, relative to the same sender's other
/// messages. When the receiver is at a limit, messages sent by a handler's task can overtake
/// others, so that nested calls do not deadlock.
enum class Delivery : std::uint8_t {
  ordered,        ///< In send order, among those that are `ordered`.
  unordered,      ///< As soon as it has arrived, unordered against all other messages.
  high_priority,  ///< In send order among themselves, and ahead of all others that wait.
};

}  // namespace ferry
