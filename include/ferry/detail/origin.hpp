#pragma once

#include <cstdint>
#include <utility>

#include "ferry/detail/list.hpp"
#include "ferry/detail/pool.hpp"
#include "ferry/duration.hpp"

namespace ferry::detail {

/// Identifies the active message whose handler is running: the endpoint that it came from, and how
/// deeply the calls that led to it are nested. Both are 0 outside a handler and the tasks that it
/// starts.
struct Origin {
  std::uint64_t endpoint = 0;
  std::uint32_t depth = 0;
  /// Of the call that is being served. A task that the handler spawns does not inherit it.
  TimePoint deadline = TimePoint::max();
};

extern constinit FERRY_DETAIL_THREAD_LOCAL Origin current_origin;

/// Sets `current_origin` for a scope.
class OriginScope : Immovable {
 public:
  explicit OriginScope(Origin origin) noexcept : previous_(std::exchange(current_origin, origin)) {}
  ~OriginScope() { current_origin = previous_; }

 private:
  Origin previous_;
};

}  // namespace ferry::detail
