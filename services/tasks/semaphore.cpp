#include "ferry/semaphore.hpp"

#include "core/diagnostics/error.hpp"
#include "core/runtime/pending.hpp"
#include "ferry/detail/shared_wait.hpp"
#include "ferry/try.hpp"

namespace ferry {
namespace detail {

class SemaphoreState final : public Synchronizer {
 public:
  SemaphoreState(const Worker& worker, std::size_t permits)
      : Synchronizer(worker), total_(permits), free_(permits) {}

  Future<Permit> acquire(std::size_t count) {
    if (const auto valid = check(count); !valid)
      return ready_future<Permit>(executor(), valid.error());
    return (new Acquire(*this, count))->wait_in(waiting_);
  }

  Result<Permit> try_acquire(std::size_t count) {
    FERRY_TRY(check(count));
    Result<void> taken;
    const bool usable = update([&] {
      if (ending_) {
        taken = *ending_;
      } else if (waiting_.length > 0 || free_ < count) {
        taken = busy_;
      } else {
        free_ -= count;
      }
    });
    if (!usable) return inherited_error();
    FERRY_TRY(taken);
    return make_permit(count);
  }

  void release(std::size_t count) noexcept {
    update([&] { free_ += count; });
  }

  std::size_t available() noexcept {
    std::size_t count = 0;
    update([&] { count = free_; });
    return count;
  }

  void close() noexcept {
    update([&] { ending_ = Error(Errc::closed, "the semaphore is closed"); });
  }

 private:
  class Acquire final : public SharedOperation<Permit> {
   public:
    Acquire(SemaphoreState& semaphore, std::size_t wanted)
        : SharedOperation(semaphore, "permits of a semaphore"), count(wanted) {}

    [[nodiscard]] std::string waits_for() const override {
      return fmt::format("{} of a semaphore's {} permits", count, semaphore().total_);
    }

    const std::size_t count;

   private:
    [[nodiscard]] SemaphoreState& semaphore() const noexcept {
      return static_cast<SemaphoreState&>(state());
    }

    void produce() noexcept override {
      const auto& error = failure();
      error ? store(*error) : store(semaphore().make_permit(count));
    }

    void give_back() noexcept override { semaphore().free_ += count; }
  };

  [[nodiscard]] Result<void> check(std::size_t count) const {
    if (count <= total_) return {};
    return make_error(Errc::invalid_argument, "cannot acquire {} of a semaphore's {} permits",
                      count, total_);
  }

  Permit make_permit(std::size_t count) {
    return Access::make<Permit>(std::static_pointer_cast<SemaphoreState>(shared_from_this()),
                                count);
  }

  void serve() noexcept override {
    if (ending_) return fail_all(waiting_, *ending_);
    while (auto* first = waiting_.front<Acquire>()) {
      if (first->count > free_) return;
      free_ -= first->count;
      settle(*first);
    }
  }

  const std::size_t total_;
  const Error busy_{Errc::refused, "the semaphore's permits are taken, or others wait for them"};
  std::size_t free_;
  WaitList waiting_;
  std::optional<Error> ending_;
};

}  // namespace detail

Permit::~Permit() {
  if (state_) state_->release(count_);
}

Semaphore::Semaphore(const Worker& worker, std::size_t permits)
    : state_(std::make_shared<detail::SemaphoreState>(worker, permits)) {}

Semaphore Semaphore::clone() const {
  static_cast<void>(detail::live(state_, "Semaphore"));
  return Semaphore(state_);
}

Future<Permit> Semaphore::acquire(std::size_t count) const {
  return detail::live(state_, "Semaphore").acquire(count);
}

Result<Permit> Semaphore::try_acquire(std::size_t count) const {
  return detail::live(state_, "Semaphore").try_acquire(count);
}

std::size_t Semaphore::available() const noexcept {
  return detail::live(state_, "Semaphore").available();
}

void Semaphore::close() const noexcept { detail::live(state_, "Semaphore").close(); }

}  // namespace ferry
