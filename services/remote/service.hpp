#pragma once

namespace ferry::detail {

class WorkerState;

/// Any thread, once. Has the worker answer its peers' actor traffic.
void serve_actors(WorkerState& worker);

}  // namespace ferry::detail
