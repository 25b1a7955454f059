#pragma once

#include <cstdint>

namespace ferry {

/// When the handler of an active message or a call starts, against the sender's other messages.
/// At a limit, what a handler's task sends can pass the order, so that nested calls do not
/// deadlock.
enum class Delivery : std::uint8_t {
  ordered,        ///< In send order, among those that are `ordered`.
  unordered,      ///< As soon as it has arrived. It waits for no other message, and none for it.
  high_priority,  ///< In send order among those of high priority, and ahead of all others that
                  ///< wait.
};

}  // namespace ferry
