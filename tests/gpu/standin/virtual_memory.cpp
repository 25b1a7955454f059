// Virtual memory management: physical memory, addresses and mappings, each made by itself.

#include <fcntl.h>

#include <bit>

#include "tests/gpu/standin/heap.hpp"

namespace standin {
namespace {

/// Guarded by the heap's mutex.
struct VirtualMemory {
  std::multimap<CUmemGenericAllocationHandle, std::shared_ptr<Physical>> handles;
  std::map<CUdeviceptr, std::shared_ptr<Reservation>, std::greater<>> reservations;
};

VirtualMemory& vmm() {
  static auto* const instance = new VirtualMemory;
  return *instance;
}

CUmemGenericAllocationHandle retain(const std::shared_ptr<Physical>& memory) {
  return vmm().handles.emplace(std::bit_cast<std::uintptr_t>(memory.get()), memory)->first;
}

auto find_handle(CUmemGenericAllocationHandle handle) {
  const auto found = vmm().handles.find(handle);
  if (found == vmm().handles.end()) forbid("a VMM handle was used that nobody holds");
  return found;
}

/// Calls `use` for the mappings that make up a range. False if they do not.
bool for_each_mapping(CUdeviceptr address, std::size_t size, auto use) {
  for (const CUdeviceptr end = address + size; address < end;) {
    const auto found = heap().allocations.find(address);
    if (found == heap().allocations.end() || found->second->origin != Origin::vmm) return false;
    address += found->second->size;
    use(*found->second);
  }
  return true;
}

}  // namespace
}  // namespace standin

using namespace standin;

// NOLINTBEGIN(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)
extern "C" {

CUresult cuMemCreate(CUmemGenericAllocationHandle* handle, std::size_t size,
                     const CUmemAllocationProp* properties, unsigned long long /*flags*/) {
  if (size == 0 || size % block_size != 0) return CUDA_ERROR_INVALID_VALUE;
  const auto memory = Physical::create(size, properties->location.id);
  if (!memory) return CUDA_ERROR_OUT_OF_MEMORY;
  memory->is_shareable =
      properties->requestedHandleTypes == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
  const std::lock_guard lock(heap().mutex);
  *handle = retain(memory);
  return CUDA_SUCCESS;
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle) {
  const std::lock_guard lock(heap().mutex);
  vmm().handles.erase(find_handle(handle));
  return CUDA_SUCCESS;
}

CUresult cuMemAddressReserve(CUdeviceptr* address, std::size_t size, std::size_t /*alignment*/,
                             CUdeviceptr /*wanted*/, unsigned long long /*flags*/) {
  if (size == 0 || size % block_size != 0) return CUDA_ERROR_INVALID_VALUE;
  const auto reservation = std::make_shared<Reservation>(size, false);
  const std::lock_guard lock(heap().mutex);
  vmm().reservations[*address = reservation->start()] = reservation;
  return CUDA_SUCCESS;
}

CUresult cuMemAddressFree(CUdeviceptr address, std::size_t size) {
  const std::lock_guard lock(heap().mutex);
  const auto found = vmm().reservations.extract(address);
  if (!found || found.mapped()->size != size || found.mapped().use_count() > 1)
    forbid("addresses were freed that are mapped, or are no reservation");
  return CUDA_SUCCESS;
}

CUresult cuMemMap(CUdeviceptr address, std::size_t size, std::size_t offset,
                  CUmemGenericAllocationHandle handle, unsigned long long /*flags*/) {
  const std::lock_guard lock(heap().mutex);
  const auto memory = find_handle(handle)->second;
  const auto found = vmm().reservations.lower_bound(address);
  if (offset != 0 || size != memory->size || heap().find(address) ||
      found == vmm().reservations.end() || address + size > found->first + found->second->size)
    return CUDA_ERROR_INVALID_VALUE;
  found->second->map(address - found->first, *memory);
  heap().add({Origin::vmm, address, size, found->second, memory});
  return CUDA_SUCCESS;
}

CUresult cuMemSetAccess(CUdeviceptr address, std::size_t size, const CUmemAccessDesc* access,
                        std::size_t /*count*/) {
  await_held_streams();
  const std::lock_guard lock(heap().mutex);
  const auto allow = [access](Allocation& each) { each.access |= 1U << access->location.id; };
  return for_each_mapping(address, size, allow) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuMemUnmap(CUdeviceptr address, std::size_t size) {
  synchronize_exclusively("cuMemUnmap");
  const std::lock_guard lock(heap().mutex);
  const auto unmap = [](const Allocation& each) { heap().remove(each.address, {Origin::vmm}); };
  return for_each_mapping(address, size, unmap) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuMemRetainAllocationHandle(CUmemGenericAllocationHandle* handle, void* address) {
  const std::lock_guard lock(heap().mutex);
  const auto allocation = heap().find(std::bit_cast<CUdeviceptr>(address));
  if (!allocation || allocation->origin != Origin::vmm) return CUDA_ERROR_INVALID_VALUE;
  *handle = retain(allocation->physical);
  return CUDA_SUCCESS;
}

CUresult cuMemExportToShareableHandle(void* file, CUmemGenericAllocationHandle handle,
                                      CUmemAllocationHandleType type,
                                      unsigned long long /*flags*/) {
  const std::lock_guard lock(heap().mutex);
  const Physical& memory = *find_handle(handle)->second;
  if (!memory.is_shareable || type != CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR)
    return CUDA_ERROR_INVALID_VALUE;
  *static_cast<int*>(file) = ::fcntl(memory.file, F_DUPFD_CLOEXEC, 0);
  return CUDA_SUCCESS;
}

CUresult cuMemImportFromShareableHandle(CUmemGenericAllocationHandle* handle, void* file,
                                        CUmemAllocationHandleType /*type*/) {
  count("vmm_imports");
  const auto memory = Physical::import(
      ::fcntl(static_cast<int>(std::bit_cast<std::intptr_t>(file)), F_DUPFD_CLOEXEC, 0));
  if (!memory) return CUDA_ERROR_INVALID_VALUE;
  const std::lock_guard lock(heap().mutex);
  *handle = retain(memory);
  return CUDA_SUCCESS;
}

}  // extern "C"
// NOLINTEND(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)
