#pragma once

#include "services/group/group_state.hpp"

namespace ferry::detail {

/// The operation behind a collective's future. `Base` is an `Operand` that lacks only `finish`.
template <class T, class E, class Base>
class CollectiveOperation : public Operation<T, E>, public Base {
 public:
  template <class... Args>
  explicit CollectiveOperation(Executor& executor, Args&&... args)
      : Operation<T, E>(executor), Base(std::forward<Args>(args)...) {}

  bool try_finish() noexcept override {
    if (this->collective != nullptr) this->collective->poll();
    return this->done();
  }

 private:
  [[nodiscard]] std::string waits_for() const override {
    if (this->collective == nullptr) return "a collective";
    return fmt::format("the {}, which waits for {}", name_of(this->kind()),
                       this->collective->awaited());
  }

  void on_cancel() noexcept override {
    if (this->collective != nullptr)
      this->collective->cancel(this->cancel_error(this->collective->subject()));
  }

  void on_unobserved() noexcept override {
    report_unobserved(this->executor(), this->outcome().error(), "a collective");
  }
};

/// Any thread. Makes an `Op` from `args`, and starts it as the group's next collective.
template <class Op, class... Args>
auto start_collective(const std::shared_ptr<GroupState>& group, Args&&... args) {
  Loop& loop = live(group, "Group").worker->loop();
  auto begin = [group = group](Op& operation) mutable {
    if (const auto usable = group->check_collectives(); !usable) [[unlikely]] {
      return operation.finish(usable, true);
    }
    Collective::begin(std::move(group), operation, {});
  };
  if (loop.is_current()) return launch<Op>(loop, std::move(begin), std::forward<Args>(args)...);
  const Loop::Borrowed borrowed(loop);
  return launch<Op>(loop, std::move(begin), std::forward<Args>(args)...);
}

}  // namespace ferry::detail
