#pragma once

#include "tests/gpu/cuda.hpp"

// GPU memory as frameworks have it: buffers are views into memory that an allocator keeps.

namespace ferry::testing {

enum class Allocated : std::uint8_t { plainly, by_vmm, from_pool };

/// One segment of a caching allocator. With VMM it is several mappings of 2 MiB, as PyTorch's
/// expandable segments are.
class Segment {
 public:
  static constexpr std::size_t granule = 2 * mib;

  explicit Segment(std::size_t size, Allocated how = Allocated::plainly, int device = 0)
      : size_(size), how_(how), device_(device) {
    const InContext current;
    if (how == Allocated::plainly) CUDA(cuMemAlloc, &start_, size);
    if (how == Allocated::by_vmm) {
      CUDA(cuMemAddressReserve, &start_, size, granule, CUdeviceptr{0}, 0ULL);
      map();
    }
    if (how != Allocated::from_pool) return;
    CUmemPoolProps properties{};
    properties.allocType = CU_MEM_ALLOCATION_TYPE_PINNED;
    properties.handleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
    properties.location = {CU_MEM_LOCATION_TYPE_DEVICE, device};
    CUDA(cuMemPoolCreate, &pool_, &properties);
    CUDA(cuMemAllocFromPoolAsync, &start_, size, pool_, nullptr);
    CUDA(cuStreamSynchronize, nullptr);
  }
  Segment(const Segment&) = delete;
  Segment& operator=(const Segment&) = delete;
  ~Segment() {
    while (*views_ > 0) ok(await_gpu_releases(60s));
    const InContext current;
    if (how_ == Allocated::by_vmm) {
      CUDA(cuMemUnmap, start_, size_);
      CUDA(cuMemAddressFree, start_, size_);
    } else {
      CUDA(cuMemFree, start_);
    }
    if (pool_ != nullptr) CUDA(cuMemPoolDestroy, pool_);
  }

  [[nodiscard]] Buffer view(std::size_t offset, std::size_t size) const {
    ++*views_;
    return ok(unsafe::borrow_cuda(std::bit_cast<void*>(start_ + offset), size,
                                  [views = views_] { --*views; }));
  }

  /// How many views have not been given back.
  [[nodiscard]] int views() const { return *views_; }

  /// For VMM: puts new memory behind the same addresses.
  void remap() const {
    const InContext current;
    CUDA(cuMemUnmap, start_, size_);
    map();
  }

 private:
  void map() const {
    CUmemAllocationProp properties{};
    properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
    properties.requestedHandleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
    properties.location = {CU_MEM_LOCATION_TYPE_DEVICE, device_};
    for (std::size_t offset = 0; offset < size_; offset += granule) {
      CUmemGenericAllocationHandle memory = 0;
      CUDA(cuMemCreate, &memory, granule, &properties, 0ULL);
      CUDA(cuMemMap, start_ + offset, granule, std::size_t{0}, memory, 0ULL);
      CUDA(cuMemRelease, memory);
    }
    const CUmemAccessDesc access{properties.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    CUDA(cuMemSetAccess, start_, size_, &access, std::size_t{1});
  }

  std::size_t size_;
  Allocated how_;
  int device_;
  CUdeviceptr start_ = 0;
  CUmemoryPool pool_ = nullptr;
  std::shared_ptr<std::atomic<int>> views_ = std::make_shared<std::atomic<int>>(0);
};

}  // namespace ferry::testing
