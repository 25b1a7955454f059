#pragma once

#include <cstddef>

#include "ferry/buffer.hpp"
#include "ferry/detail/function.hpp"
#include "ferry/device.hpp"

// Allocators, which let the application choose the memory that a message is received into.

namespace ferry {

/// What an allocator is asked for. Later versions may add members.
struct Allocation {
  std::size_t size = 0;
  Device device;
  /// For a GPU: a stream in the device's primary context. Ferry writes the memory only after the
  /// work that this stream has when the allocator returns.
  CudaStream stream = nullptr;
};

/// Gives the memory for a message that is about to be received, or refuses with an error. It runs
/// on the worker. A buffer that is larger than the message is cut to its size.
using Allocator = detail::Function<Result<Buffer>(const Allocation&)>;

/// The allocator that calls `Buffer::allocate`.
inline Result<Buffer> default_allocator(const Allocation& wanted) {
  return Buffer::allocate(wanted.size, wanted.device);
}

}  // namespace ferry
