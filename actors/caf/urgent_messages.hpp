#pragma once

#include "ferry/detail/caf.hpp"

namespace ferry::detail {

/// Call it just before resuming an event-based actor, so that its urgent messages come next. CAF 1
/// looks at new messages only when it has handled all older ones, or is asked for their number.
inline void put_urgent_messages_first([[maybe_unused]] caf::resumable* actor) {
#if CAF_MAJOR_VERSION > 0
  static_cast<caf::scheduled_actor*>(actor)->mailbox().size();
#endif
}

}  // namespace ferry::detail
