#pragma once

#include <atomic>
#include <deque>

#include "core/gpu/cuda/api.hpp"

namespace ferry::detail::gpu {

/// One GPU. The constant facts are read when the driver starts.
struct Gpu {
  CUdevice handle = 0;
  std::string name;
  std::string pci_address;
  std::uint32_t fingerprint = 0;
  bool orders_remote_writes = false;
  bool flushes_remote_writes = false;

  std::atomic<CUcontext> primary{nullptr};
  std::atomic<CUmemoryPool> pool{nullptr};  ///< For allocations while a stream is held.
  std::atomic<bool> is_prepared_for_holds{false};
  std::atomic<bool> is_used_by_rdma{false};
};

Result<void> list_gpus(const CudaApi& api, std::deque<Gpu>& gpus);

}  // namespace ferry::detail::gpu
