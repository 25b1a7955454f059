#pragma once

#include <string>
#include <vector>

#include "services/cluster/state.hpp"
#include "services/cluster/topics/messages.hpp"

namespace ferry::detail {

/// A topic's keys in the directory: one for each member that publishes, and one for each that
/// subscribes. A member waits until it sees its own key. Of a publisher and a subscriber, the later
/// one then knows of the other. Calls are for the loop's thread.
class TopicKeys {
 public:
  enum class Role : char { publisher = 'p', subscriber = 's' };

  struct Listing {
    caf::node_id node;
    caf::actor_id actor = 0;
    Demand demand;  ///< A subscriber's.
  };

  /// The keys of all topics start with this.
  static constexpr std::string_view prefix = "topics/";

  /// The name of the topic that `key` belongs to, or an empty one.
  static std::string_view topic_of(std::string_view key) noexcept;

  TopicKeys(ClusterState& cluster, std::string_view name);

  void hold(Role role, caf::actor_id actor, const Demand& demand = {}) const;
  void drop(Role role) const;

  [[nodiscard]] std::vector<Listing> list(Role role) const;
  [[nodiscard]] std::optional<Listing> find(Role role, const caf::strong_actor_ptr& actor) const;

 private:
  [[nodiscard]] std::string prefix_of(Role role) const;
  [[nodiscard]] std::string key_of(Role role, const caf::node_id& node) const;

  ClusterState& cluster_;
  std::string prefix_;
};

}  // namespace ferry::detail
