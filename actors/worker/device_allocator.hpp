#pragma once

#include <memory>

#include "core/gpu/holds.hpp"
#include "core/gpu/storage.hpp"
#include "ferry/allocator.hpp"

namespace ferry::detail {

/// An application's allocator, with the device on which it allocates.
struct DeviceAllocator {
  /// Returns null if `allocator` is empty.
  static std::shared_ptr<DeviceAllocator> of(Device device, Allocator allocator) {
    if (!allocator) return nullptr;
    // That takes a while, so it is done on the caller's thread. `allocate` reports a failure.
    if (device != Device()) static_cast<void>(gpu::driver().primary_context(device.index()));
    return std::make_shared<DeviceAllocator>(DeviceAllocator{device, std::move(allocator)});
  }

  /// Runs the application's code.
  [[nodiscard]] Result<Buffer> allocate(std::size_t size) const {
    if (device == Device()) return allocator({size, device, nullptr});
    FERRY_TRY(gpu::ContextHandle context, gpu::driver().primary_context(device.index()));
    FERRY_TRY(CudaStream stream, gpu::driver().own_stream(context, gpu::OwnStream::for_allocators));
    const gpu::WatchedCall watched;
    FERRY_TRY(Buffer memory, allocator({size, device, stream}));
    // The memory may be free only from this point in the stream on.
    if (gpu::is_on_gpu(Access::state(memory))) order_after(Access::state(memory), stream);
    return memory;
  }

  Device device;
  Allocator allocator;
};

/// The allocators for received payloads, chosen by whether the sender had the payload in host or
/// GPU memory. Where one is null, Ferry allocates host memory itself.
struct DeviceAllocators {
  [[nodiscard]] bool any() const noexcept { return for_host || for_gpu; }

  std::shared_ptr<DeviceAllocator> for_host;
  std::shared_ptr<DeviceAllocator> for_gpu;
};

}  // namespace ferry::detail
