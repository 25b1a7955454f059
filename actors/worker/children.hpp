#pragma once

#include <memory>
#include <string>
#include <vector>

#include "ferry/result.hpp"
#include "protocol/mailbox/source_id.hpp"

namespace caf {
class actor;  // NOLINT(readability-identifier-naming)
}

namespace ferry::detail {

class EndpointState;
class ListenerState;
class Supervision;
class TransportState;
class WorkerState;
enum class Tier : std::uint8_t;

/// Adds children to a worker's supervision, defines what happens when each kind goes down, and
/// looks children up. The only list of them is the supervision's. Calls are for the worker's thread
/// unless they say otherwise.
class WorkerChildren {
 public:
  WorkerChildren(WorkerState& worker, Supervision& supervision) noexcept
      : worker_(worker), supervision_(supervision) {}

  /// These start the child's actor. They fail if the worker is stopping.
  Result<void> add(TransportState& transport);
  Result<void> add(ListenerState& listener);
  Result<void> add(EndpointState& endpoint);

  /// Adds an application actor that is already running.
  Result<void> add_pinned(const caf::actor& actor, Tier tier);

  /// Drops the listeners that were closed while they waited for a restart.
  void cancel_unwanted_restarts();

  /// Any thread. The oldest is first. A child is listed until its down message has been handled.
  [[nodiscard]] std::vector<std::shared_ptr<EndpointState>> endpoints() const;
  [[nodiscard]] std::vector<std::shared_ptr<ListenerState>> listeners() const;
  [[nodiscard]] std::vector<std::string> pinned_names() const;

  /// Null if that endpoint is not among the children, for example because its actor has exited.
  [[nodiscard]] EndpointState* find_endpoint(SourceId source) const noexcept;

  [[nodiscard]] std::uint64_t restarts() const noexcept;

 private:
  WorkerState& worker_;
  Supervision& supervision_;
};

}  // namespace ferry::detail
