#pragma once

// What a child made by `fork` inherits is its parent's. Its copies of the sockets would hide the
// parent's death from every peer, and its copies of the loops would write to the parent's rings. So
// in the child each of these descriptors becomes a placeholder, and each executor inert.

namespace ferry::detail {

class Executor;

void keep_from_children(int descriptor);
void keep_from_children(Executor& executor);

/// Before it is closed or destroyed.
void stop_keeping(int descriptor) noexcept;
void stop_keeping(Executor& executor) noexcept;

}  // namespace ferry::detail
