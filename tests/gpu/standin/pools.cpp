// Stream-ordered pools. Their calls never wait for a stream, and they reuse no memory.

#include <sys/mman.h>

#include <bit>

#include "tests/gpu/standin/heap.hpp"

namespace standin {
namespace {

/// Guarded by the heap's mutex.
std::map<CUmemoryPool, std::shared_ptr<CUmemPoolHandle_st>>& pools() {
  static auto* const instance = new std::map<CUmemoryPool, std::shared_ptr<CUmemPoolHandle_st>>;
  return *instance;
}

CUmemoryPool add_pool(const CUmemPoolHandle_st& settings) {
  const auto pool = std::make_shared<CUmemPoolHandle_st>(settings);
  const std::lock_guard lock(heap().mutex);
  return pools().emplace(pool.get(), pool).first->first;
}

CUresult allocate_from(const std::shared_ptr<CUmemPoolHandle_st>& pool, CUdeviceptr* address,
                       std::size_t size) {
  const auto memory = Physical::create(size, pool->device);
  if (!memory) return CUDA_ERROR_OUT_OF_MEMORY;
  Allocation& allocation = heap().add(Origin::pool, memory, 0, size);
  allocation.pool = pool;
  *address = allocation.address;
  return CUDA_SUCCESS;
}

}  // namespace
}  // namespace standin

using namespace standin;

// NOLINTBEGIN(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)
extern "C" {

CUresult cuMemPoolCreate(CUmemoryPool* pool, const CUmemPoolProps* properties) {
  await_held_streams();
  const int device = properties->location.id;
  *pool = add_pool(
      {device, properties->handleTypes == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 1U << device});
  return CUDA_SUCCESS;
}

CUresult cuMemPoolDestroy(CUmemoryPool pool) {
  const std::lock_guard lock(heap().mutex);
  return pools().erase(pool) == 1 ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuMemPoolSetAccess(CUmemoryPool pool, const CUmemAccessDesc* access,
                            std::size_t /*count*/) {
  await_held_streams();
  pool->access |= 1U << access->location.id;
  return CUDA_SUCCESS;
}

// The default pool cannot be exported.
CUresult cuMemAllocAsync(CUdeviceptr* address, std::size_t size, CUstream stream) {
  STANDIN_NEEDS_CONTEXT();
  const int device = context_of(resolve(stream))->device;
  const std::lock_guard lock(heap().mutex);
  return allocate_from(
      std::make_shared<CUmemPoolHandle_st>(CUmemPoolHandle_st{device, false, 1U << device}),
      address, size);
}

CUresult cuMemAllocFromPoolAsync(CUdeviceptr* address, std::size_t size, CUmemoryPool pool,
                                 CUstream /*stream*/) {
  STANDIN_NEEDS_CONTEXT();
  const std::lock_guard lock(heap().mutex);
  return allocate_from(pools().at(pool), address, size);
}

CUresult cuMemPoolExportToShareableHandle(void* file, CUmemoryPool pool,
                                          CUmemAllocationHandleType /*type*/,
                                          unsigned long long /*flags*/) {
  if (!pool->is_shareable) return CUDA_ERROR_INVALID_VALUE;
  *static_cast<int*>(file) = ::memfd_create("stand-in pool", MFD_CLOEXEC);
  return CUDA_SUCCESS;
}

CUresult cuMemPoolImportFromShareableHandle(CUmemoryPool* pool, void* /*file*/,
                                            CUmemAllocationHandleType /*type*/,
                                            unsigned long long /*flags*/) {
  *pool = add_pool({});
  return CUDA_SUCCESS;
}

CUresult cuMemPoolExportPointer(CUmemPoolPtrExportData* data, CUdeviceptr address) {
  const std::lock_guard lock(heap().mutex);
  const auto found = heap().allocations.find(address);
  if (found == heap().allocations.end() || found->second->origin != Origin::pool)
    return CUDA_ERROR_INVALID_VALUE;
  *data = std::bit_cast<CUmemPoolPtrExportData>(Handle::of(*found->second));
  return CUDA_SUCCESS;
}

CUresult cuMemPoolImportPointer(CUdeviceptr* address, CUmemoryPool pool,
                                CUmemPoolPtrExportData* data) {
  const auto handle = std::bit_cast<Handle>(*data);
  const auto memory = handle.open();
  if (!memory) return CUDA_ERROR_INVALID_VALUE;
  const std::lock_guard lock(heap().mutex);
  Allocation& allocation = heap().add(Origin::pool_import, memory, 0, handle.size);
  allocation.pool = pools().at(pool);
  *address = allocation.address;
  return CUDA_SUCCESS;
}

}  // extern "C"
// NOLINTEND(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)
