#pragma once

#include <atomic>
#include <memory>
#include <string>

#include "services/cluster/topics/distributor.hpp"
#include "services/cluster/topics/keys.hpp"
#include "services/cluster/topics/publisher.hpp"

namespace ferry::detail {

class TopicTable;

/// One topic on one member. It joins the publishing and the subscribing side to the directory and
/// to the topic's actor. This member's own subscribers get its events as any other member's do, but
/// by local messages. Calls are for the loop's thread unless they say otherwise.
class TopicState final : public std::enable_shared_from_this<TopicState>, private Job {
 public:
  // Any thread.
  TopicState(std::shared_ptr<TopicTable> table, caf::actor_system& system, std::string its_name);
  [[nodiscard]] Loop& loop() const noexcept { return *waker->loop; }
  [[nodiscard]] TopicTable& table() const noexcept { return *table_; }

  /// These two run no code of the application's. `bytes` have been taken from the quota.
  void publish(caf::message message, std::uint64_t bytes, Pending<void>& done);
  void subscribe(Subscribing& call);

  void on_keys_changed();

  /// Refuses new events, and has the subscribing members told. True once they have answered. It
  /// runs no code of the application's.
  bool prepare_to_leave();

  /// Lets go of every actor, and finishes every wait.
  void end(const Error& why);

  const std::string name;
  const std::shared_ptr<TopicWaker> waker;
  PublishQuota quota;
  std::atomic<std::size_t> handles{0};
  /// Whether a refused publish has been logged since the last time that none was unfinished.
  std::atomic<bool> refusal_logged{false};

 private:
  using Role = TopicKeys::Role;

  void run() noexcept override;
  [[nodiscard]] TopicActor& actor() const noexcept;
  void handle(TopicActor::Arrival& arrival);
  void on_bounce(const Error& error);
  void greet_subscribers();
  void update_keys();
  void read_keys();
  bool may_publish();
  void end_if_unused();

  const std::shared_ptr<TopicTable> table_;
  const std::shared_ptr<ClusterState> cluster_;
  caf::strong_actor_ptr actor_;
  TopicKeys keys_;
  Publisher publisher_;
  Distributor distributor_;

  bool exposed_ = false;
  bool keys_changed_ = false;
  std::uint64_t listed_version_ = 0;  ///< Of this member's demand, as the directory has shown it.
  std::optional<TimePoint> first_publish_;
  bool knows_subscribers_ = false;
  std::optional<TimePoint> repeat_at_;
  std::string last_bounce_;
  std::optional<TimePoint> unused_since_;
  bool is_leaving_ = false;
  std::optional<Error> ending_;
};

}  // namespace ferry::detail
