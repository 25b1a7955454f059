// Allocations that belong to a context, and their IPC handles.

#include <unistd.h>

#include <bit>

#include "tests/gpu/standin/heap.hpp"

namespace standin {
namespace {

/// Small device allocations are cut from a block that they share, one after another.
struct SharedBlock {
  std::weak_ptr<Physical> memory;
  std::size_t used = 0;
};

CUresult allocate(Origin origin, CUdeviceptr* address, std::size_t size) {
  STANDIN_UNSAFE_IN_CAPTURE();
  if (size == 0) return CUDA_ERROR_INVALID_VALUE;
  await_held_streams();
  const int device = current_context()->device;
  const std::lock_guard lock(heap().mutex);
  static std::array<SharedBlock, device_count> blocks;
  SharedBlock own;
  const bool shares = origin == Origin::device && size < block_size;
  SharedBlock& block = shares ? blocks.at(static_cast<std::size_t>(device)) : own;
  auto memory = block.memory.lock();
  if (!memory || size > block_size - block.used) {
    memory = Physical::create(shares ? block_size : size, device);
    block = {memory, 0};
  }
  if (!memory) return CUDA_ERROR_OUT_OF_MEMORY;
  *address = heap().add(origin, memory, block.used, size).address;
  block.used += (size + 511) / 512 * 512;
  return CUDA_SUCCESS;
}

CUresult release(CUdeviceptr address, std::initializer_list<Origin> origins, const char* call) {
  STANDIN_UNSAFE_IN_CAPTURE();
  std::unique_lock lock(heap().mutex);
  bool has_context = true;
  if (const auto allocation = heap().find(address)) has_context = allocation->has_context();
  lock.unlock();
  if (has_context) synchronize_exclusively(call);
  lock.lock();
  heap().remove(address, origins);
  return CUDA_SUCCESS;
}

template <class T>
void give(void* place, T value) {
  *static_cast<T*>(place) = value;
}

bool give_attribute(const Allocation& allocation, CUpointer_attribute key, void* value) {
  const Origin origin = allocation.origin;
  switch (key) {
    case CU_POINTER_ATTRIBUTE_CONTEXT:
      give(value, allocation.has_context() ? allocation.context : nullptr);
      break;
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
      give<unsigned>(value, origin == Origin::pinned ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE);
      break;
    case CU_POINTER_ATTRIBUTE_IS_MANAGED: give(value, origin == Origin::managed); break;
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL: give(value, allocation.physical->device); break;
    case CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE:
      give(value, origin == Origin::device);
      break;
    case CU_POINTER_ATTRIBUTE_BUFFER_ID: give(value, allocation.id); break;
    case CU_POINTER_ATTRIBUTE_MEMORY_BLOCK_ID:
      give<unsigned long long>(value, allocation.physical->inode);
      break;
    case CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE: give(value, allocation.pool.get()); break;
    case CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES: {
      const bool is_shareable =
          allocation.pool ? allocation.pool->is_shareable : allocation.physical->is_shareable;
      give<std::uint64_t>(value, is_shareable ? CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR : 0);
      break;
    }
    case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
      give(value, origin == Origin::vmm ? allocation.reservation->start() : allocation.address);
      break;
    case CU_POINTER_ATTRIBUTE_RANGE_SIZE:
      give(value, origin == Origin::vmm ? allocation.reservation->size : allocation.size);
      break;
    case CU_POINTER_ATTRIBUTE_MAPPING_BASE_ADDR:
      give(value, allocation.address - allocation.offset);
      break;
    case CU_POINTER_ATTRIBUTE_MAPPING_SIZE: give(value, allocation.physical->size); break;
    default: return false;
  }
  return true;
}

}  // namespace
}  // namespace standin

using namespace standin;

// NOLINTBEGIN(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)
extern "C" {

CUresult cuMemAlloc(CUdeviceptr* address, std::size_t size) {
  return allocate(Origin::device, address, size);
}

CUresult cuMemAllocManaged(CUdeviceptr* address, std::size_t size, unsigned flags) {
  return flags == CU_MEM_ATTACH_GLOBAL ? allocate(Origin::managed, address, size)
                                       : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuMemHostAlloc(void** pointer, std::size_t size, unsigned /*flags*/) {
  CUdeviceptr address = 0;
  const CUresult result = allocate(Origin::pinned, &address, size);
  *pointer = std::bit_cast<void*>(address);
  count("pinned_allocations");
  return result;
}

CUresult cuMemFree(CUdeviceptr address) {
  return release(address, {Origin::device, Origin::managed, Origin::pool, Origin::pool_import},
                 "cuMemFree");
}

CUresult cuMemFreeHost(void* pointer) {
  return release(std::bit_cast<CUdeviceptr>(pointer), {Origin::pinned}, "cuMemFreeHost");
}

// It is not documented for imports.
CUresult cuMemGetAddressRange(CUdeviceptr* base, std::size_t* size, CUdeviceptr address) {
  STANDIN_NEEDS_CONTEXT();
  const std::lock_guard lock(heap().mutex);
  const auto allocation = heap().find(address);
  if (!allocation || (allocation->origin != Origin::device && allocation->origin != Origin::pool))
    return CUDA_ERROR_NOT_FOUND;
  if (base != nullptr) *base = allocation->address;
  if (size != nullptr) *size = allocation->size;
  return CUDA_SUCCESS;
}

CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute* keys, void** values,
                                CUdeviceptr address) {
  if (!is_initialized()) return CUDA_ERROR_NOT_INITIALIZED;
  await_driver_lock();
  const std::lock_guard lock(heap().mutex);
  const auto allocation = heap().find(address);
  for (unsigned index = 0; allocation && index < count; ++index) {
    if (!give_attribute(*allocation, keys[index], values[index])) return CUDA_ERROR_INVALID_VALUE;
  }
  return CUDA_SUCCESS;
}

CUresult cuPointerSetAttribute(const void* /*value*/, CUpointer_attribute key,
                               CUdeviceptr address) {
  STANDIN_NEEDS_CONTEXT();
  const std::lock_guard lock(heap().mutex);
  const auto allocation = heap().find(address);
  if (!allocation || key != CU_POINTER_ATTRIBUTE_SYNC_MEMOPS) return CUDA_ERROR_INVALID_VALUE;
  if (!allocation->has_context()) return CUDA_ERROR_NOT_SUPPORTED;
  count("sync_memops");
  return CUDA_SUCCESS;
}

// The descriptor stands for a dma-buf. Its position is where the range starts in the file.
CUresult cuMemGetHandleForAddressRange(void* handle, CUdeviceptr address, std::size_t size,
                                       CUmemRangeHandleType /*type*/,
                                       unsigned long long /*flags*/) {
  STANDIN_NEEDS_CONTEXT();
  const std::lock_guard lock(heap().mutex);
  const auto allocation = heap().find(address + size - 1 - (size - 1) % 4096);
  if (address % 4096 != 0 || size % 4096 != 0) return CUDA_ERROR_INVALID_VALUE;
  if (!allocation || allocation->origin != Origin::device) return CUDA_ERROR_NOT_SUPPORTED;
  const int file = ::dup(allocation->physical->file);
  ::lseek(file, static_cast<off_t>(address - allocation->reservation->start()), SEEK_SET);
  give(handle, file);
  return CUDA_SUCCESS;
}

CUresult cuIpcGetMemHandle(CUipcMemHandle* handle, CUdeviceptr base) {
  STANDIN_NEEDS_CONTEXT();
  const std::lock_guard lock(heap().mutex);
  const auto found = heap().allocations.find(base);
  if (found == heap().allocations.end() || found->second->origin != Origin::device)
    forbid("only the base of memory from cuMemAlloc can be exported");
  if (found->second->size < found->second->physical->size) count("shared_blocks_exported");
  *handle = std::bit_cast<CUipcMemHandle>(Handle::of(*found->second));
  return CUDA_SUCCESS;
}

CUresult cuIpcOpenMemHandle(CUdeviceptr* base, CUipcMemHandle opaque, unsigned flags) {
  STANDIN_UNSAFE_IN_CAPTURE();
  const auto handle = std::bit_cast<Handle>(opaque);
  if (flags != CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS) return CUDA_ERROR_INVALID_VALUE;
  count("opens");
  if (is_on("opens_fail")) return CUDA_ERROR_PEER_ACCESS_UNSUPPORTED;
  await_held_streams();
  const std::lock_guard lock(heap().mutex);
  for (const auto& [address, open] : heap().allocations) {
    if (open->origin != Origin::ipc_import || open->physical->inode != handle.inode ||
        open->offset != handle.offset || open->context->device != current_context()->device)
      continue;
    if (open->context != current_context()) return CUDA_ERROR_INVALID_CONTEXT;
    ++open->opens;
    *base = address;
    return CUDA_SUCCESS;
  }
  const auto memory = handle.open();
  if (!memory) return CUDA_ERROR_INVALID_HANDLE;
  *base = heap().add(Origin::ipc_import, memory, handle.offset, handle.size).address;
  return CUDA_SUCCESS;
}

CUresult cuIpcCloseMemHandle(CUdeviceptr base) {
  return release(base, {Origin::ipc_import}, "cuIpcCloseMemHandle");
}

}  // extern "C"
// NOLINTEND(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)
