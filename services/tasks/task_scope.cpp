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
    const auto scopes = with_inner_scopes(this);
    for (auto scope = scopes.rbegin(); scope != scopes.rend(); ++scope) (*scope)->cancel_children();
  }

  [[nodiscard]] bool runs_elsewhere() const noexcept override {
    for (const ScopeWait* scope : with_inner_scopes(this)) {
      for (const SpawnedTask* child : scope->children_) {
        if (child != nullptr && has_own_work_elsewhere(*child)) return true;
      }
    }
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
  /// Null unless the child is suspended in a scope of its own.
  static ScopeWait* scope_of(const SpawnedTask* child) noexcept {
    if (child == nullptr || child->operation().done()) return nullptr;
    return dynamic_cast<ScopeWait*>(child->awaited());
  }

  /// A child that has ended and still has its frames was cancelled during such work.
  static bool has_own_work_elsewhere(const SpawnedTask& child) noexcept {
    if (child.operation().done()) return true;
    return child.awaited() != nullptr && scope_of(&child) == nullptr &&
           child.awaited()->runs_elsewhere();
  }

  /// Each scope comes before those inside it.
  template <class Scope>
  static std::vector<Scope*> with_inner_scopes(Scope* outermost) {
    std::vector<Scope*> scopes{outermost};
    for (std::size_t next = 0; next < scopes.size(); ++next) {
      for (const SpawnedTask* child : scopes[next]->children_) {
        if (ScopeWait* inner = scope_of(child)) scopes.push_back(inner);
      }
    }
    return scopes;
  }

  void cancel_children() noexcept {
    cancelled_ = true;
    for (SpawnedTask* child : children_) {
      if (child != nullptr) child->cancel_now({});
    }
  }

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
