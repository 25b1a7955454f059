#include "ferry/detail/task_scope.hpp"

#include <fmt/core.h>

#include <optional>
#include <vector>

namespace ferry::detail {
namespace {

/// What the parent of a `TaskScope` awaits. Scopes nest to any depth, so nothing here recurses.
class ScopeWait final : public Operation<void> {
 public:
  ScopeWait(Executor& home, TaskScope::Until until) noexcept : Operation(home), until_(until) {}

  [[nodiscard]] std::size_t next_index() const noexcept { return children_.size(); }
  [[nodiscard]] std::size_t first() const noexcept { return first_.value_or(0); }

  void add(SpawnedTask& child) {
    children_.push_back(&child);
    ++left_;
  }

  // The losers go before they can take another step, which might consume a message or an item.
  void on_frames_gone(std::size_t index) noexcept {
    children_[index] = nullptr;
    if (!first_) first_ = index;
    if (until_ == TaskScope::Until::one_ends) cancel_descendants();
    if (--left_ > 0) return;
    parent_frames_.reset();
    complete();
  }

  void cancel_descendants() noexcept {
    if (cancelled_ || left_ == 0) return;
    for (auto scopes = subtree().scopes; !scopes.empty(); scopes.pop_back())
      scopes.back()->cancel_children();
  }

  [[nodiscard]] bool runs_elsewhere() const noexcept override {
    if (being_listed == nullptr) return subtree().runs_elsewhere;
    being_listed->scopes.push_back(const_cast<ScopeWait*>(this));
    return false;
  }

  void keep_while_running(const std::shared_ptr<void>& frames) noexcept override {
    if (left_ > 0) parent_frames_ = frames;
    cancel_descendants();
  }

  [[nodiscard]] std::string waits_for() const override {
    if (cancelled_) return "work on another thread that a cancelled task had started";
    return until_ == TaskScope::Until::one_ends
               ? fmt::format("the first of {} tasks", children_.size())
               : fmt::format("{} of {} tasks", left_, children_.size());
  }

 private:
  struct Subtree {
    std::vector<ScopeWait*> scopes;  ///< Each comes before those inside it.
    bool runs_elsewhere = false;
  };

  // An inner scope adds itself when it is asked. A `dynamic_cast` could not find it among the
  // operations of an application that was compiled without RTTI.
  [[nodiscard]] Subtree subtree() const {
    Subtree tree{{const_cast<ScopeWait*>(this)}};
    being_listed = &tree;
    for (std::size_t next = 0; next < tree.scopes.size(); ++next) {
      for (const SpawnedTask* child : tree.scopes[next]->children_) {
        if (child == nullptr) continue;
        // A child that has ended and still has its frames was cancelled during such work.
        tree.runs_elsewhere |= child->operation().done() ||
                               (child->awaited() != nullptr && child->awaited()->runs_elsewhere());
      }
    }
    being_listed = nullptr;
    return tree;
  }

  void cancel_children() noexcept {
    cancelled_ = true;
    for (SpawnedTask* child : children_) {
      if (child != nullptr) child->cancel_now({});
    }
  }

  static inline thread_local Subtree* being_listed = nullptr;

  TaskScope::Until until_;
  std::vector<SpawnedTask*> children_;  ///< Each is null once its frames have gone.
  std::size_t left_ = 0;
  std::optional<std::size_t> first_;
  std::shared_ptr<void> parent_frames_;
  bool cancelled_ = false;
};

ScopeWait& as_scope_wait(const Ref<OperationBase>& wait) noexcept {
  return static_cast<ScopeWait&>(*wait);
}

}  // namespace

TaskScope::TaskScope(Executor& home, Until until)
    : home_(home), wait_(*new ScopeWait(home, until)), ended_(future_of(as_scope_wait(wait_))) {}

TaskScope::~TaskScope() { as_scope_wait(wait_).cancel_descendants(); }

std::size_t TaskScope::first() const noexcept { return as_scope_wait(wait_).first(); }

std::shared_ptr<void> TaskScope::next_presence() {
  const std::size_t index = as_scope_wait(wait_).next_index();
  return {nullptr,
          [wait = wait_, index](void* /*none*/) { as_scope_wait(wait).on_frames_gone(index); }};
}

void TaskScope::adopt(SpawnedTask& child) { as_scope_wait(wait_).add(child); }

}  // namespace ferry::detail
