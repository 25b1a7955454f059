#pragma once

#include <memory>
#include <mutex>

#include "ferry/result.hpp"

namespace caf {
class actor;  // NOLINT(readability-identifier-naming)
}

namespace ferry::detail {

/// Lets a state object refer to its actor without including CAF's headers. After a restart it
/// refers to the new actor. Every call works from any thread.
class ActorRef {
 public:
  void reset(const caf::actor& actor);
  [[nodiscard]] caf::actor get() const;

  /// Asks the actor to finish its work and exit.
  void stop() const;

  /// Makes the actor exit at once, with `reason`.
  void exit(const Error& reason) const;

 private:
  mutable std::mutex mutex_;
  std::shared_ptr<const caf::actor> actor_;
};

}  // namespace ferry::detail
