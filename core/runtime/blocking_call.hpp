#pragma once

#include "core/os/thread.hpp"
#include "core/runtime/pending.hpp"

namespace ferry::detail {

/// Work that blocks, on a thread of its own. Cancelling it ends the wait and leaves the thread to
/// finish by itself.
template <class T>
class BlockingCall final : public Operation<T>, public Stoppable {
 public:
  /// Any thread. `what` names it in errors, and must be a literal.
  static Future<T> create(Executor& executor, std::string_view what, Function<Result<T>()> work) {
    auto begin = [work = std::move(work)](BlockingCall& call) mutable {
      call.begin(std::move(work));
    };
    return launch<BlockingCall>(executor, std::move(begin), what);
  }

  BlockingCall(Executor& executor, std::string_view what) noexcept
      : Operation<T>(executor), what_(what) {}

  [[nodiscard]] std::string waits_for() const override { return std::string(what_); }

 private:
  void begin(Function<Result<T>()> work) {
    this->executor().host_wait(*this);
    auto thread =
        start_thread("ferry-blocking", [self = Ref<BlockingCall>(*this), work = std::move(work)] {
          self->executor().post([self, outcome = work()] { self->end(outcome); });
        });
    if (!thread) return end(thread.error());
    thread->detach();
  }

  void on_cancel() noexcept override { end(this->cancel_error(what_)); }
  void on_executor_close() noexcept override { end(worker_stopped_error()); }

  void end(const Result<T>& outcome) {
    if (this->done()) return;
    unlink();
    this->complete(outcome);
  }

  std::string_view what_;
};

}  // namespace ferry::detail
