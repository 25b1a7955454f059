#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <shared_mutex>
#include <string>

#include "services/cluster/topics/topic_state.hpp"

namespace ferry::detail {

/// The topics that one member uses. Every call works from any thread.
class TopicTable : public std::enable_shared_from_this<TopicTable> {
 public:
  explicit TopicTable(ClusterState& cluster);

  /// Only for a caller that keeps the cluster's state alive.
  [[nodiscard]] ClusterState& cluster() const noexcept { return cluster_; }

  /// The pointer that a topic's handles share.
  Result<std::shared_ptr<TopicState>> open(std::string_view name);

  /// False if the topic has been opened again meanwhile.
  bool remove_if_unused(const TopicState& topic);

  /// `measure_event`, or `closed` after the membership has ended.
  Result<std::uint64_t> measure(const caf::message& message);

 private:
  void start();
  void on_key_changed(std::string_view key);
  bool prepare_to_leave();
  void end(const Error& why);

  ClusterState& cluster_;

  /// Held while the system is in use, since that may be destroyed right after the end.
  std::shared_mutex system_mutex_;
  caf::actor_system* system_ = nullptr;
  std::atomic<bool> ended_{false};

  std::mutex mutex_;
  std::map<std::string, std::shared_ptr<TopicState>, std::less<>> topics_;
  std::once_flag started_;
};

}  // namespace ferry::detail
