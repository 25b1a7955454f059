#pragma once

#include "ferry/device.hpp"
#include "ferry/future.hpp"

namespace ferry {
namespace detail {
Result<void> hold_stream(Device device, CudaStream stream, OperationBase& operation,
                         ReplaceOutcome replace);

template <class T, class E>
bool replace_outcome(OperationBase& operation, const Error* error) {
  auto& outcome = static_cast<Operation<T, E>&>(operation).outcome();
  if (!outcome) return false;
  if (error != nullptr) outcome = E(*error);
  return true;
}

}  // namespace detail

/// Makes all work queued in `stream` from now on wait until `future`'s operation has ended, however
/// it ends. So kernels can be queued behind a receive that is still under way. `device` is the
/// stream's GPU. CUDA does not see this dependency. If a call such as `cudaFree` waits for the
/// stream and blocks a worker, the stream goes on after two seconds and the operation fails.
template <class T, class E>
Result<void> hold_stream(Device device, CudaStream stream, const Future<T, E>& future) {
  return detail::hold_stream(device, stream, detail::operation_of(future),
                             &detail::replace_outcome<T, E>);
}

}  // namespace ferry
