// `NameRef::request`: a wait for the name, and then a request.

#include "services/cluster/names/name_table.hpp"
#include "services/cluster/state.hpp"

namespace ferry::detail {
namespace {

/// Unlike a task, it ends when its future is dropped, so nothing is sent after that.
class NamedRequest final : public Operation<caf::message>, public Watch {
 public:
  NamedRequest(Executor& executor, std::shared_ptr<Follower> follower, caf::message message)
      : Operation(executor), follower_(std::move(follower)), message_(std::move(message)) {
    ++follower_->unsent;
  }

  void begin() {
    actor_ = follower_->cluster->names().watch(follower_->name, nullptr, follower_->interface,
                                               "request", {});
    watch(operation_of(actor_), executor());
  }

 private:
  [[nodiscard]] std::string waits_for() const override {
    if (answer_.valid()) return wait_for(operation_of(answer_), executor());
    return actor_.valid() ? wait_for(operation_of(actor_), executor()) : "an actor's answer";
  }

  void run() noexcept override {
    if (!actor_.valid()) return complete(take_result(answer_));
    const auto actor = take_result(actor_);
    const bool is_sent = actor && !cancel_reason();
    if (is_sent)
      answer_ =
          detail::request(follower_->cluster->worker_handle(), *actor, std::move(message_), {});
    --follower_->unsent;
    if (is_sent) return watch(operation_of(answer_), executor());
    complete(actor ? cancel_error("the request") : actor.error());
  }

  void on_cancel() noexcept override {
    actor_.valid() ? forward_cancel(operation_of(actor_)) : forward_cancel(operation_of(answer_));
  }

  void on_abandon() noexcept override {
    unwatch();
    if (actor_.valid()) --follower_->unsent;
    actor_ = {};
    answer_ = {};
    complete(cancel_error("the request"));
  }

  std::shared_ptr<Follower> follower_;
  caf::message message_;
  Future<caf::strong_actor_ptr> actor_;
  Future<caf::message> answer_;
};

}  // namespace

Future<caf::message> ClusterCalls::request(const std::shared_ptr<Follower>& follower,
                                           caf::message message) {
  ClusterState& cluster = *live(follower, "NameRef").cluster;
  if (const Actor actor = follower->unsent == 0 ? current(*follower) : nullptr)
    return detail::request(cluster.worker_handle(), actor, std::move(message), {});
  return launch<NamedRequest>(
      cluster.loop(), [](NamedRequest& pending) { pending.begin(); }, follower, std::move(message));
}

}  // namespace ferry::detail
