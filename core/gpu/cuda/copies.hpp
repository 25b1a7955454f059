#pragma once

#include "core/gpu/cuda/api.hpp"

namespace ferry::detail::gpu {

/// Queues copies, in one call where the driver can: from CUDA 12.8 on.
class CopyLauncher {
 public:
  explicit CopyLauncher(const CudaApi& api) noexcept : api_(api) {}

  /// Once the driver has been initialised.
  void find_batches();
  [[nodiscard]] bool has_batches() const noexcept { return batch_ != nullptr; }

  [[nodiscard]] Result<void> launch(const Route& route, std::span<const CopyRange> ranges) const;

 private:
  [[nodiscard]] CUresult launch_batch(CudaStream stream, std::span<const CopyRange> ranges) const;

  const CudaApi& api_;
  int version_ = 0;
  void* batch_ = nullptr;
};

}  // namespace ferry::detail::gpu
