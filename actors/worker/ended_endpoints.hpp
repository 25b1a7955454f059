#pragma once

#include <map>
#include <memory>
#include <vector>

#include "ferry/counters.hpp"
#include "protocol/mailbox/source_id.hpp"

namespace ferry::detail {

class EndpointState;
class WorkerState;

/// Keeps the state of a worker's endpoints after their actors have exited, so that messages that
/// have arrived stay receivable. An endpoint is kept while it has a handle, or has messages that a
/// handler or an any-source receive may still want. Calls are for the worker's thread.
class EndedEndpoints {
 public:
  explicit EndedEndpoints(WorkerState& worker) noexcept : worker_(worker) {}

  /// Called when the worker handles the down message of the endpoint's actor.
  void add(const std::shared_ptr<EndpointState>& endpoint);

  /// Null if that endpoint is still running, or has been dropped.
  [[nodiscard]] EndpointState* find(SourceId source) const noexcept;
  [[nodiscard]] std::vector<std::shared_ptr<EndpointState>> all() const;

  /// Drops the endpoint if it is here, and nothing needs it any more.
  void drop_if_unused(SourceId source);
  void drop_all_unused();

  /// Drops all endpoints and discards their messages. Called when the worker stops.
  void clear();

  /// The summed counters of the endpoints that have been dropped.
  [[nodiscard]] const Counters& counters_of_dropped() const noexcept { return dropped_; }

 private:
  void drop(EndpointState& endpoint);

  WorkerState& worker_;
  std::map<SourceId, std::shared_ptr<EndpointState>> endpoints_;
  Counters dropped_;
  bool warned_of_full_budget_ = false;
};

}  // namespace ferry::detail
