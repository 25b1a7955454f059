#pragma once

namespace ferry::detail {

/// A base for those of Ferry's own actors that repeat or count what they could not send. The loss
/// of their messages in a failed dial is not logged.
struct QuietSender {};

}  // namespace ferry::detail
