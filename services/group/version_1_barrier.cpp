#include "services/group/version_1_barrier.hpp"

#include <set>

#include "services/group/deferred_call.hpp"
#include "services/group/outcome.hpp"
#include "services/group/ranks.hpp"

namespace ferry::detail {
namespace {

/// One rank's part in one barrier. It runs to its end even if the future is cancelled or dropped.
class Barrier : public std::enable_shared_from_this<Barrier> {
 public:
  explicit Barrier(GroupState& group) : group_(group.shared_from_this()) {}

  void begin(Pending<void>& done) {
    waiting_.push_back(done);
    tag_ = Tag(++group_->version_1_barriers).in(barrier_channel);
    if (group_->rank != 0) {
      tell(0, {});
      return expect(0);
    }
    for (int rank = 1; rank < group_->size(); ++rank) expect(rank);
    if (missing_.empty()) conclude({});
  }

  [[nodiscard]] std::string subject() const {
    return group_->rank != 0 ? "the barrier"
                             : "the barrier, which waits for " +
                                   name_ranks({missing_.begin(), missing_.end()}) + ',';
  }

 private:
  // A failure to send is ignored: the receive from the same rank reports that its connection ended.
  void tell(int rank, const Result<void>& outcome) {
    const auto call = [tag = tag_, encoded = encode_outcome(outcome)](
                          const Result<const Endpoint*>& connection, Executor& executor) {
      return connection ? (*connection)->send_copy(tag, encoded) : ready_future<void>(executor);
    };
    ignore(with_member<void, Error>(*group_, rank, false, call));
  }

  void expect(int rank) {
    missing_.insert(rank);
    const auto on_message = [self = shared_from_this(), rank](const Result<Message>& message) {
      self->missing_.erase(rank);
      const auto outcome = decode_outcome(message);
      if (!outcome || self->missing_.empty()) self->conclude(outcome);
    };
    receive_from(*group_, rank, tag_).then(on_message).detach();
  }

  void conclude(const Result<void>& outcome) {
    if (std::exchange(concluded_, true)) return;
    for (int rank = 1; group_->rank == 0 && rank < group_->size(); ++rank) {
      tell(rank, outcome);
    }
    finish_all<void>(waiting_, outcome ? outcome : outcome.error().within("the barrier failed"));
  }

  std::shared_ptr<GroupState> group_;
  Tag tag_;
  std::set<int> missing_;
  List<Pending<void>> waiting_;
  bool concluded_ = false;
};

class BarrierWait final : public Pending<void> {
 public:
  BarrierWait(Executor& executor, const std::shared_ptr<Barrier>& barrier)
      : Pending(executor, "the barrier"), barrier_(barrier) {}

 private:
  void on_cancel() noexcept override {
    const auto barrier = barrier_.lock();
    finish(cancel_error(barrier ? barrier->subject() : "the barrier"));
  }

  std::weak_ptr<Barrier> barrier_;
};

}  // namespace

Future<void> start_version_1_barrier(GroupState& group) {
  const auto barrier = std::make_shared<Barrier>(group);
  return launch<BarrierWait>(
      group.worker->loop(), [barrier](BarrierWait& wait) { barrier->begin(wait); }, barrier);
}

}  // namespace ferry::detail
