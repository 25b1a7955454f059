#pragma once

namespace ferry::detail {

class WorkerState;

/// Installs the handlers with which `worker` receives its peers' actor traffic. Call it once, from
/// any thread.
void serve_actors(WorkerState& worker);

}  // namespace ferry::detail
