#include "core/gpu/cuda/devices.hpp"

#include "core/diagnostics/text.hpp"
#include "core/memory/checksum.hpp"

namespace ferry::detail::gpu {
namespace {

Result<void> describe(const CudaApi& api, Gpu& gpu) {
  std::array<char, 256> text{};
  constexpr int room = static_cast<int>(text.size()) - 1;
  FERRY_TRY(api.check(api.device_get_name(text.data(), room, gpu.handle), "name a GPU"));
  gpu.name = text.data();
  if (api.device_get_pci_bus_id(text.data(), room, gpu.handle) == CUDA_SUCCESS)
    gpu.pci_address = normalized(text.data());
  CUuuid uuid{};
  FERRY_TRY(api.check(api.device_get_uuid(&uuid, gpu.handle), "identify a GPU"));
  gpu.fingerprint = checksum({uuid.bytes, sizeof uuid.bytes}) % 0xff'ffffU + 1;
  const auto attribute = [&](CUdevice_attribute key) {
    int value = 0;
    api.device_get_attribute(&value, key, gpu.handle);
    return value;
  };
  gpu.orders_remote_writes = attribute(CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WRITES_ORDERING) >=
                             CU_GPU_DIRECT_RDMA_WRITES_ORDERING_OWNER;
  gpu.flushes_remote_writes = (attribute(CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_FLUSH_WRITES_OPTIONS) &
                               CU_FLUSH_GPU_DIRECT_RDMA_WRITES_OPTION_HOST) != 0;
  return {};
}

}  // namespace

Result<void> list_gpus(const CudaApi& api, std::deque<Gpu>& gpus) {
  int count = 0;
  FERRY_TRY(api.check(api.device_get_count(&count), "count the GPUs"));
  if (count == 0) return Error(Errc::unsupported, "there is no GPU");
  for (int index = 0; index < count; ++index) {
    Gpu& gpu = gpus.emplace_back();
    FERRY_TRY(api.check(api.device_get(&gpu.handle, index), "find a GPU"));
    FERRY_TRY(describe(api, gpu));
  }
  return {};
}

}  // namespace ferry::detail::gpu
