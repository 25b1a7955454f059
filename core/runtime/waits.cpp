#include "core/runtime/waits.hpp"

#include "core/runtime/pending.hpp"

namespace ferry::detail {
namespace {

class LoopWait final : public Operation<void>, public Stoppable, Timer, FdWatch {
 public:
  using Operation::Operation;

  void until(TimePoint when) {
    executor().host_wait(*this);
    executor().start(*this, when);
  }

  void until(Loop& loop, int fd, std::uint32_t events) {
    loop.host_wait(*this);
    if (auto watching = watch(loop, fd, events); !watching) end(watching);
  }

  [[nodiscard]] std::string waits_for() const override {
    return running() ? "the end of a sleep" : "a socket";
  }

 private:
  void expire() noexcept override { end({}); }
  std::size_t on_events(std::uint32_t /*events*/) noexcept override {
    end({});
    return 1;
  }
  void on_cancel() noexcept override { end(cancel_error("the wait")); }
  void on_abandon() noexcept override { on_cancel(); }
  void on_executor_close() noexcept override { end(worker_stopped_error()); }

  void end(const Result<void>& outcome) noexcept {
    unlink();
    stop();
    unwatch();
    complete(outcome);
  }
};

}  // namespace

Future<void> sleep_until(Loop& loop, TimePoint when) {
  return launch<LoopWait>(loop, [when](LoopWait& wait) { wait.until(when); });
}

Future<void> descriptor_ready(Loop& loop, int fd, std::uint32_t events) {
  auto* wait = new LoopWait(loop);
  wait->until(loop, fd, events);
  return future_of(*wait);
}

}  // namespace ferry::detail
