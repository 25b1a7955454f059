#pragma once

#include <cstdint>

#include "ferry/device_view.hpp"

// Each of these runs a kernel on the first GPU and waits for it. They give -1 if CUDA fails.

namespace ferry::testing {

struct KernelPut {
  int level;  ///< A `device::Level`.
  std::uint64_t index;
  std::uint64_t local_offset;
  std::uint64_t remote_offset;
  std::uint64_t size;
  std::uint64_t counter_offset;
};

/// Puts and signals once, and gives the `device::Status`.
std::int64_t put_from_kernel(const DeviceView& list, const KernelPut& put);

std::int64_t read_counter_in_kernel(const void* counter);

/// Null if kernels can run. They cannot on a driver that is older than the toolkit.
const char* why_runtime_is_unusable();

}  // namespace ferry::testing
