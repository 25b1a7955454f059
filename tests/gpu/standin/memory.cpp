#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <map>
#include <string>

#include "tests/gpu/standin/standin.hpp"

// An allocation is a memfd. An importer holds a shared lock on it, which ends with its process, so
// an exporter can tell whether it is still open anywhere.

namespace standin {
namespace {

constexpr std::size_t gpu_capacity = std::size_t{4} << 30;

enum class Origin : std::uint8_t { device, stream_ordered, managed, pinned, imported };

struct Handle {
  pid_t process;
  int file;
  ino_t inode;
  std::array<char, 48> unused;
};

struct Allocation {
  Allocation(Origin its_origin, int its_file, std::size_t its_size)
      : origin(its_origin),
        file(its_file),
        size(its_size),
        bytes(static_cast<std::byte*>(
            ::mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0))),
        address(origin == Origin::managed || origin == Origin::pinned
                    ? bytes
                    : ::mmap(nullptr, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)) {
    if (bytes == MAP_FAILED || address == MAP_FAILED) forbid("cannot map an allocation");
  }
  Allocation(const Allocation&) = delete;
  Allocation& operator=(const Allocation&) = delete;
  ~Allocation() {
    if (address != bytes) ::munmap(address, size);
    ::munmap(bytes, size);
    ::close(file);
  }

  Origin origin;
  int file;
  std::size_t size;
  std::byte* bytes;
  void* address;
  CUcontext context = current_context();
  unsigned long long id = 0;
  ino_t inode = 0;
  int opens = 1;
};

struct Heap {
  std::mutex mutex;
  std::map<CUdeviceptr, std::shared_ptr<Allocation>, std::greater<>> allocations;
  unsigned long long last_id = 0;
  std::size_t used = 0;

  std::shared_ptr<Allocation> find(CUdeviceptr address) {
    const auto found = allocations.lower_bound(address);
    return found != allocations.end() && address - found->first < found->second->size
               ? found->second
               : nullptr;
  }

  CUdeviceptr add(Origin origin, int file) {
    struct stat status{};
    ::fstat(file, &status);
    const auto allocation =
        std::make_shared<Allocation>(origin, file, static_cast<std::size_t>(status.st_size));
    allocation->id = ++last_id;
    allocation->inode = status.st_ino;
    return allocations.emplace(std::bit_cast<CUdeviceptr>(allocation->address), allocation)
        .first->first;
  }
};

Heap& heap() {
  static auto* const instance = new Heap;
  return *instance;
}

CUresult allocate(Origin origin, CUdeviceptr* address, std::size_t size) {
  STANDIN_NEEDS_CONTEXT();
  if (size == 0) return CUDA_ERROR_INVALID_VALUE;
  const std::lock_guard lock(heap().mutex);
  if (size > gpu_capacity - heap().used) return CUDA_ERROR_OUT_OF_MEMORY;
  const int file = ::memfd_create("stand-in GPU", MFD_CLOEXEC);
  if (file < 0 || ::ftruncate(file, static_cast<off_t>(size)) != 0)
    forbid("cannot make an allocation");
  heap().used += size;
  *address = heap().add(origin, file);
  return CUDA_SUCCESS;
}

CUresult release(CUdeviceptr address, std::initializer_list<Origin> origins, const char* call) {
  STANDIN_NEEDS_CONTEXT();
  may_wait_for_gpu(call);
  const std::lock_guard lock(heap().mutex);
  const auto found = heap().allocations.find(address);
  if (found == heap().allocations.end() || std::ranges::count(origins, found->second->origin) == 0)
    forbid("an address was freed or closed that is not the base of such an allocation");
  Allocation& allocation = *found->second;
  if (--allocation.opens > 0) return CUDA_SUCCESS;
  if (found->second.use_count() > 1)
    forbid("memory was freed or closed while a stream still used it");
  if (allocation.origin != Origin::imported) {
    if (::flock(allocation.file, LOCK_EX | LOCK_NB) != 0)
      forbid("memory was freed while another process had it open");
    heap().used -= allocation.size;
  }
  heap().allocations.erase(found);
  return CUDA_SUCCESS;
}

template <class T>
void give(void* place, T value) {
  *static_cast<T*>(place) = value;
}

}  // namespace

Reached reach(CUdeviceptr address, std::size_t size) {
  const std::lock_guard lock(heap().mutex);
  const auto allocation = heap().find(address);
  if (!allocation) return {std::bit_cast<std::byte*>(address), nullptr};
  const std::size_t offset = address - std::bit_cast<CUdeviceptr>(allocation->address);
  if (size > allocation->size - offset) forbid("a copy leaves its allocation");
  return {allocation->bytes + offset, allocation};
}

}  // namespace standin

using namespace standin;

// NOLINTBEGIN(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)
extern "C" {

CUresult cuMemAlloc(CUdeviceptr* address, std::size_t size) {
  return allocate(Origin::device, address, size);
}

CUresult cuMemAllocAsync(CUdeviceptr* address, std::size_t size, CUstream /*stream*/) {
  return allocate(Origin::stream_ordered, address, size);
}

CUresult cuMemAllocManaged(CUdeviceptr* address, std::size_t size, unsigned flags) {
  return flags == CU_MEM_ATTACH_GLOBAL ? allocate(Origin::managed, address, size)
                                       : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuMemHostAlloc(void** pointer, std::size_t size, unsigned /*flags*/) {
  CUdeviceptr address = 0;
  const CUresult result = allocate(Origin::pinned, &address, size);
  *pointer = std::bit_cast<void*>(address);
  return result;
}

CUresult cuMemFree(CUdeviceptr address) {
  return release(address, {Origin::device, Origin::stream_ordered, Origin::managed}, "cuMemFree");
}

CUresult cuMemFreeHost(void* pointer) {
  return release(std::bit_cast<CUdeviceptr>(pointer), {Origin::pinned}, "cuMemFreeHost");
}

CUresult cuMemGetAddressRange(CUdeviceptr* base, std::size_t* size, CUdeviceptr address) {
  STANDIN_NEEDS_CONTEXT();
  const std::lock_guard lock(heap().mutex);
  const auto allocation = heap().find(address);
  if (!allocation) return CUDA_ERROR_NOT_FOUND;
  if (base != nullptr) *base = std::bit_cast<CUdeviceptr>(allocation->address);
  if (size != nullptr) *size = allocation->size;
  return CUDA_SUCCESS;
}

CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute* keys, void** values,
                                CUdeviceptr address) {
  if (!is_initialized()) return CUDA_ERROR_NOT_INITIALIZED;
  const std::lock_guard lock(heap().mutex);
  const auto allocation = heap().find(address);
  for (unsigned index = 0; allocation && index < count; ++index) {
    const Origin origin = allocation->origin;
    void* value = values[index];
    switch (keys[index]) {
      case CU_POINTER_ATTRIBUTE_CONTEXT:
        give(value, origin == Origin::stream_ordered ? nullptr : allocation->context);
        break;
      case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
        give<unsigned>(value, origin == Origin::pinned ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE);
        break;
      case CU_POINTER_ATTRIBUTE_IS_MANAGED: give(value, origin == Origin::managed); break;
      case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL: give(value, allocation->context->device); break;
      case CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE:
        give(value, origin == Origin::device);
        break;
      case CU_POINTER_ATTRIBUTE_BUFFER_ID: give(value, allocation->id); break;
      default: return CUDA_ERROR_INVALID_VALUE;
    }
  }
  return CUDA_SUCCESS;
}

CUresult cuIpcGetMemHandle(CUipcMemHandle* handle, CUdeviceptr base) {
  STANDIN_NEEDS_CONTEXT();
  const std::lock_guard lock(heap().mutex);
  const auto found = heap().allocations.find(base);
  if (found == heap().allocations.end() || found->second->origin != Origin::device)
    forbid("only the base of memory from cuMemAlloc can be exported");
  *handle = std::bit_cast<CUipcMemHandle>(
      Handle{::getpid(), found->second->file, found->second->inode, {}});
  return CUDA_SUCCESS;
}

CUresult cuIpcOpenMemHandle(CUdeviceptr* base, CUipcMemHandle opaque, unsigned flags) {
  STANDIN_NEEDS_CONTEXT();
  const auto handle = std::bit_cast<Handle>(opaque);
  if (flags != CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS) return CUDA_ERROR_INVALID_VALUE;
  if (handle.process == ::getpid()) forbid("a handle was opened in the process that exported it");
  const std::lock_guard lock(heap().mutex);
  for (const auto& [address, open] : heap().allocations) {
    if (open->origin != Origin::imported || open->inode != handle.inode ||
        open->context->device != current_context()->device)
      continue;
    if (open->context != current_context()) return CUDA_ERROR_INVALID_CONTEXT;
    ++open->opens;
    *base = address;
    return CUDA_SUCCESS;
  }
  const std::string path =
      "/proc/" + std::to_string(handle.process) + "/fd/" + std::to_string(handle.file);
  const int file = ::open(path.c_str(), O_RDWR | O_CLOEXEC);
  struct stat status{};
  if (::fstat(file, &status) != 0 || status.st_ino != handle.inode ||
      ::flock(file, LOCK_SH | LOCK_NB) != 0) {
    ::close(file);
    return CUDA_ERROR_INVALID_HANDLE;
  }
  *base = heap().add(Origin::imported, file);
  return CUDA_SUCCESS;
}

CUresult cuIpcCloseMemHandle(CUdeviceptr base) {
  return release(base, {Origin::imported}, "cuIpcCloseMemHandle");
}

}  // extern "C"
// NOLINTEND(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)
