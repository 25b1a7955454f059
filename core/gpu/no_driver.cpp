#include "core/gpu/driver.hpp"

// Takes the place of cuda/ in a build without the CUDA Toolkit.

#ifndef FERRY_HAS_CUDA
ferry::Result<ferry::detail::gpu::Driver*> ferry::detail::gpu::load_driver() {
  return Error(Errc::unsupported, "CUDA is unusable: this build was made without its toolkit");
}

std::optional<int> ferry::detail::gpu::first_gpu_in_use() noexcept { return std::nullopt; }
#endif
