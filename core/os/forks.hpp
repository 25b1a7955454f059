#pragma once

// Keeps a child made by `fork` from disturbing its parent. The child's copies of the sockets would
// hide the parent's death from every peer, and its copies of the loops would write to the parent's
// rings. So in the child each registered descriptor is replaced by a placeholder, and each
// registered executor stops running jobs.

namespace ferry::detail {

class Executor;

void keep_from_children(int descriptor);
void keep_from_children(Executor& executor);

/// Call these before the descriptor is closed or the executor is destroyed.
void stop_keeping(int descriptor) noexcept;
void stop_keeping(Executor& executor) noexcept;

}  // namespace ferry::detail
