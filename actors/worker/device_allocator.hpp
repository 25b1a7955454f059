#pragma once

#include <memory>

#include "core/gpu/driver.hpp"
#include "ferry/allocator.hpp"

namespace ferry::detail {

/// An application's allocator, with the device on which it allocates.
struct DeviceAllocator {
  /// Returns null if `allocator` is empty.
  static std::shared_ptr<DeviceAllocator> of(Device device, Allocator allocator) {
    return allocator
               ? std::make_shared<DeviceAllocator>(DeviceAllocator{device, std::move(allocator)})
               : nullptr;
  }

  /// Runs the application's code.
  [[nodiscard]] Result<Buffer> allocate(std::size_t size) const {
    Allocation wanted{size, device, nullptr};
    if (device != Device()) {
      FERRY_TRY(gpu::ContextHandle context, gpu::driver().primary_context(device.index()));
      FERRY_TRY(wanted.stream, gpu::driver().own_stream(context, gpu::CopyDirection::to_device));
    }
    return allocator(wanted);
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
