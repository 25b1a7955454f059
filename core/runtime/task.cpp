#include "ferry/task.hpp"

#include "core/runtime/bounded_recursion.hpp"
#include "ferry/detail/spawn.hpp"

namespace ferry::detail {

constinit FERRY_DETAIL_THREAD_LOCAL Origin current_origin;

void destroy_unstarted(std::coroutine_handle<> frame) noexcept {
  recurse_bounded([frame] { frame.destroy(); });
}

void SpawnedTask::destroy_frames_later(OperationBase& self,
                                       const std::shared_ptr<void>& outer) noexcept {
  // The last owner may be any thread. The frames go from the ready queue, and `outer` after them.
  const auto destroy = [alive = Ref<OperationBase>(self), outer](SpawnedTask* task) {
    task->home().post(
        [=] { task->home().defer([task, alive, outer] { task->destroy_frames(); }); });
  };
  awaited()->keep_while_running(std::shared_ptr<SpawnedTask>(this, destroy));
}

}  // namespace ferry::detail
