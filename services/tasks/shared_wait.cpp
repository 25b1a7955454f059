#include "ferry/detail/shared_wait.hpp"

#include "actors/worker/state.hpp"
#include "core/diagnostics/error.hpp"

namespace ferry::detail {

Executor& executor_of(const Worker& worker) noexcept {
  return live(Access::state(worker), "Worker").loop();
}

void Synchronizer::settle(SharedWait& wait, const std::optional<Error>& failure) noexcept {
  --std::exchange(wait.list_, nullptr)->length;
  wait.failure_ = failure;
  settled_.push_back(wait);
}

void Synchronizer::fail_all(WaitList& list, const Error& failure) noexcept {
  while (auto* wait = list.front<SharedWait>()) settle(*wait, failure);
}

// An operation lives until it is done, and only this completes one that has been settled.
void Synchronizer::complete_all(List<SharedWait>& settled) noexcept {
  while (SharedWait* wait = settled.pop_front()) {
    const Ref<Executor> home = wait->state_->executor_;
    home->is_current() ? wait->publish() : home->post([wait] { wait->publish(); });
  }
}

void SharedWait::join(WaitList& list, OperationBase& self) noexcept {
  bool must_wait = false;
  const bool usable = state_->update([&] {
    list_ = &list;
    list.waits.push_back(*this);
    ++list.length;
    state_->serve();
    if (list_ != nullptr && list.length > WaitList::longest) {
      state_->settle(*this, make_error(Errc::queue_full, "{} calls already wait for {}",
                                       WaitList::longest, what_));
    }
    must_wait = list_ != nullptr;
    if (!must_wait) List<SharedWait>::remove(*this);
  });
  if (!usable) failure_ = inherited_error();
  if (!must_wait) return publish();
  state_->executor().submit([this, operation = Ref<OperationBase>(self)] {
    if (!operation->done()) operation->executor().host_wait(*this);
  });
}

void SharedWait::withdraw(const Error& reason) noexcept {
  state_->update([&] {
    if (list_ != nullptr) state_->settle(*this, reason);
  });
}

void SharedWait::on_future_dropped() noexcept {
  state_->update([&] {
    if (list_ != nullptr) {
      state_->settle(*this, Error(Errc::cancelled, "the future was dropped"));
    } else if (!failure_) {
      give_back();
    }
  });
}

}  // namespace ferry::detail
