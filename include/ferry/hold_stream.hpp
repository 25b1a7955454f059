#pragma once

#include "ferry/device.hpp"
#include "ferry/future.hpp"

namespace ferry {
namespace detail {
Result<void> hold_stream(Device device, CudaStream stream, OperationBase& operation);
}

/// Makes all work queued in `stream` from now on wait until `future`'s operation has ended, however
/// it ends. So kernels can be queued behind a receive that is still under way. `device` is the
/// stream's GPU. CUDA does not see this dependency; docs/gpu.md says what to avoid meanwhile.
template <class T, class E>
Result<void> hold_stream(Device device, CudaStream stream, const Future<T, E>& future) {
  return detail::hold_stream(device, stream, detail::operation_of(future));
}

}  // namespace ferry
