#include "core/gpu/cuda/copies.hpp"

namespace ferry::detail::gpu {

#if CUDA_VERSION >= 12080
// CUDA 13 has dropped a parameter, and so has another symbol.
void CopyLauncher::find_batches() {
  api_.driver_get_version(&version_);
  if (version_ >= 12080)
    batch_ = api_.find_optional(version_ >= 13000 ? "cuMemcpyBatchAsync_v2" : "cuMemcpyBatchAsync");
}

CUresult CopyLauncher::launch_batch(CudaStream stream, std::span<const CopyRange> ranges) const {
  std::vector<CUdeviceptr> to;
  std::vector<CUdeviceptr> from;
  std::vector<std::size_t> sizes;
  for (const CopyRange& range : ranges) {
    to.push_back(address_of(range.to));
    from.push_back(address_of(range.from));
    sizes.push_back(range.size);
  }
  CUmemcpyAttributes attributes{};
  attributes.srcAccessOrder = CU_MEMCPY_SRC_ACCESS_ORDER_STREAM;
  std::size_t first = 0;
  std::size_t failed = 0;
  const auto call = [this]<class... Arguments>(Arguments... arguments) {
    return reinterpret_cast<CUresult (*)(Arguments...)>(batch_)(arguments...);
  };
  const auto call_with = [&](auto... last) {
    return call(to.data(), from.data(), sizes.data(), sizes.size(), &attributes, &first,
                std::size_t{1}, last...);
  };
  return version_ >= 13000 ? call_with(stream) : call_with(&failed, stream);
}
#else
void CopyLauncher::find_batches() {}

CUresult CopyLauncher::launch_batch(CudaStream /*stream*/,
                                    std::span<const CopyRange> /*ranges*/) const {
  return CUDA_ERROR_NOT_SUPPORTED;
}
#endif

Result<void> CopyLauncher::launch(const Route& route, std::span<const CopyRange> ranges) const {
  return api_.call_in(route.context, "copy", [&] {
    if (route.takes_batches && ranges.size() > 1) return launch_batch(route.stream, ranges);
    for (const auto& [to, from, size] : ranges) {
      const CUresult result =
          route.source_context == nullptr
              ? api_.memcpy_async(address_of(to), address_of(from), size, route.stream)
              : api_.memcpy_peer_async(
                    address_of(to), static_cast<CUcontext>(route.context), address_of(from),
                    static_cast<CUcontext>(route.source_context), size, route.stream);
      if (result != CUDA_SUCCESS) return result;
    }
    return CUDA_SUCCESS;
  });
}

}  // namespace ferry::detail::gpu
