#include "ferry/task.hpp"

#include "core/runtime/bounded_recursion.hpp"

namespace ferry::detail {

constinit FERRY_DETAIL_THREAD_LOCAL Origin current_origin;

void destroy_unstarted(std::coroutine_handle<> frame) noexcept {
  recurse_bounded([frame] { frame.destroy(); });
}

}  // namespace ferry::detail
