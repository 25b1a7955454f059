#include "transports/verbs/device/domain.hpp"

#include "core/config/units.hpp"
#include "core/diagnostics/error.hpp"
#include "core/gpu/storage.hpp"

namespace ferry::detail::verbs {

Result<std::shared_ptr<Domain>> Domain::open(const std::string& name, const Settings& settings) {
  auto domain = std::make_shared<Domain>();
  FERRY_TRY(domain->device, open_device(name));
  if (const int failure = ::ibv_query_device(domain->device.get(), &domain->limits))
    return os_error("cannot query the RDMA device", failure);
  domain->protection.reset(::ibv_alloc_pd(domain->device.get()));
  if (!domain->protection) return os_error("cannot allocate a protection domain");
  // Soft-RoCE checks an access against the registration under a window, and not against its range.
  constexpr std::uint32_t soft_roce = 0xffffff;
  domain->has_windows =
      settings.verbs_memory_windows.value_or(domain->limits.vendor_id != soft_roce) &&
      Owned<ibv_mw, ibv_dealloc_mw>(ibv_alloc_mw(domain->protection.get(), IBV_MW_TYPE_2));
  return domain;
}

Result<std::unique_ptr<MemoryRegion>> Domain::enroll(const Slice& memory, unsigned access) {
  const auto bytes = memory.bytes;
  if (bytes.size() > limits.max_mr_size)
    return Error(Errc::unsupported, "the memory is too large for the device to register");
  const auto address = std::bit_cast<std::uintptr_t>(bytes.data());
  const bool is_on_gpu = memory.kind() == MemoryKind::device;
  ibv_mr* region = nullptr;
  if (is_on_gpu) {
    FERRY_TRY(const auto dmabuf, gpu::driver().prepare_for_rdma(gpu::place_of(memory), bytes));
    if (dmabuf.file) {
      region = ::ibv_reg_dmabuf_mr(protection.get(), dmabuf.offset, bytes.size(), address,
                                   dmabuf.file.get(), static_cast<int>(access));
    }
  }
  if (region == nullptr)
    region = ::ibv_reg_mr_iova2(protection.get(), bytes.data(), bytes.size(), address, access);
  if (region != nullptr)
    return std::make_unique<MemoryRegion>(shared_from_this(), *region, bytes, access);
  const int cause = errno;
  const bool past_limit = cause == ENOMEM || cause == EPERM;
  return os_error(
      fmt::format("cannot register {} with {}{}", format_size(bytes.size()), name(),
                  is_on_gpu    ? ", as GPU memory needs dmabuf or the nvidia-peermem module"
                  : past_limit ? ", perhaps for the limit on locked memory (ulimit -l)"
                               : ""),
      cause);
}

Result<OwnMemory> OwnMemory::allocate(Domain& domain, std::size_t size, unsigned more_access) {
  OwnMemory own;
  FERRY_TRY(own.buffer, Buffer::allocate(size));
  FERRY_TRY(own.region,
            domain.enroll(Access::state(own.buffer), IBV_ACCESS_LOCAL_WRITE | more_access));
  return own;
}

}  // namespace ferry::detail::verbs
