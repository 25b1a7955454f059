#include "transports/verbs/domain.hpp"

#include "core/config/units.hpp"
#include "core/diagnostics/error.hpp"

namespace ferry::detail::verbs {

Result<std::shared_ptr<Domain>> Domain::open(const Settings& settings) {
  auto domain = std::make_shared<Domain>();
  FERRY_TRY(domain->device, open_device(settings));
  if (const int failure = ::ibv_query_device(domain->device.get(), &domain->limits))
    return os_error("cannot query the RDMA device", failure);
  domain->protection.reset(::ibv_alloc_pd(domain->device.get()));
  if (!domain->protection) return os_error("cannot allocate a protection domain");
  return domain;
}

Result<std::unique_ptr<MemoryRegion>> Domain::enroll(std::span<std::byte> memory, unsigned access) {
  if (memory.size() > limits.max_mr_size)
    return Error(Errc::unsupported, "the memory is too large for the device to register");
  ibv_mr* region = ibv_reg_mr(protection.get(), memory.data(), memory.size(), access);
  if (region != nullptr) return std::make_unique<MemoryRegion>(shared_from_this(), *region, access);
  const int cause = errno;
  const bool past_limit = cause == ENOMEM || cause == EPERM;
  return os_error(
      fmt::format("cannot register {} with {}{}", format_size(memory.size()), name(),
                  past_limit ? ", perhaps for the limit on locked memory (ulimit -l)" : ""),
      cause);
}

Result<OwnMemory> OwnMemory::allocate(Domain& domain, std::size_t size) {
  OwnMemory own;
  FERRY_TRY(own.buffer, Buffer::allocate(size));
  FERRY_TRY(own.region, domain.enroll(own.buffer.bytes(), IBV_ACCESS_LOCAL_WRITE));
  return own;
}

}  // namespace ferry::detail::verbs
