#pragma once

#include <functional>

namespace ferry::detail {

/// A worker's service state. `testing::Cluster::kill` calls it on the worker's thread before it
/// stops the worker, so that a service does not say goodbye, as it could not in a real crash.
struct CrashHandler {
  std::function<void()> on_crash;
};

}  // namespace ferry::detail
