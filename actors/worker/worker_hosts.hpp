#pragma once

#include <string>
#include <vector>

#include "core/config/settings.hpp"
#include "core/runtime/loop.hpp"
#include "ferry/task.hpp"

// Decides where the listener of a worker address is bound, and which hosts the address names.

namespace ferry::detail {

struct WorkerHosts {
  std::string bound;
  /// What peers dial after `advertise_host`, best first. Empty for the address that is bound.
  std::vector<std::string> published;
};

/// The options decide, and otherwise `wanted`: hosts at which peers may reach this machine, best
/// first. The first is an IP address of this machine. With none, the worker stays on loopback.
Task<Result<WorkerHosts>> choose_worker_hosts(Loop& loop, const Settings& settings,
                                              std::vector<std::string> wanted);

}  // namespace ferry::detail
