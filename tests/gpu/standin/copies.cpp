#include <algorithm>
#include <atomic>
#include <cstring>
#include <ranges>

#include "tests/gpu/standin/heap.hpp"

namespace standin {
namespace {

struct Copy {
  Copy(CUdeviceptr to, CUdeviceptr from, std::size_t its_size)
      : target(reach(to, its_size)), source(reach(from, its_size)), size(its_size) {}

  Reached target;
  Reached source;
  std::size_t size;
};

std::atomic<std::uint64_t> copies_queued{0};

bool is_on_gpu(const Reached& side) {
  return !side.is_pageable() && side.allocations.front()->origin != Origin::pinned;
}

/// Memory without a context is reached only by the devices that were given access.
bool may_reach(const Reached& side, CUcontext context) {
  return std::ranges::all_of(side.allocations, [context](const auto& each) {
    const unsigned access = each->pool ? each->pool->access : each->access;
    return each->has_context() || (access & (1U << context->device)) != 0;
  });
}

bool lacks_peer_access(const Reached& side, CUcontext context) {
  if (side.is_pageable()) return false;
  const Allocation& memory = *side.allocations.front();
  const int device = memory.physical->device;
  return memory.origin == Origin::device && device != context->device &&
         (std::atomic_ref(context->peers).load() & (1U << device)) == 0;
}

enum Kernel : std::uint8_t { within_gpu = 1, batched = 2 };

/// The driver loads its own kernels when they are first needed, like the application's.
void load(Kernel kernel) {
  const std::atomic_ref loaded(current_context()->loaded_kernels);
  if ((loaded.load() & kernel) != 0) return;
  await_held_streams();
  loaded |= kernel;
}

// The copies of a batch have no order, so this runs them backwards.
CUresult launch(std::vector<Copy> copies, CUstream stream, bool names_contexts = false) {
  stream = resolve(stream);
  CUcontext context = context_of(stream);
  if (context != current_context()) return CUDA_ERROR_INVALID_HANDLE;
  const char* why_it_waits = nullptr;
  for (const auto& [target, source, size] : copies) {
    if (!names_contexts && !(may_reach(target, context) && may_reach(source, context)))
      return CUDA_ERROR_INVALID_VALUE;
    if (lacks_peer_access(target, context) || lacks_peer_access(source, context))
      count("copies_through_host");
    if (is_on_gpu(target) && is_on_gpu(source)) load(within_gpu);
    if (!is_on_gpu(target) && !is_on_gpu(source)) why_it_waits = "a copy within the host";
    if (target.is_pageable() || source.is_pageable()) why_it_waits = "a copy of pageable memory";
  }
  count("copy_calls");
  count("copies", copies.size());
  note_maximum("most_copies_queued", copies_queued += copies.size());
  enqueue(stream, [all = std::move(copies)] {
    if (is_on("copies_pause")) return false;
    for (const Copy& copy : std::views::reverse(all))
      std::memmove(copy.target.bytes, copy.source.bytes, copy.size);
    copies_queued -= all.size();
    return true;
  });
  if (why_it_waits != nullptr) {
    may_wait_for_gpu(why_it_waits);
    finish(stream, why_it_waits);
  }
  return CUDA_SUCCESS;
}

#if CUDA_VERSION >= 12080
CUresult launch_batch(const CUdeviceptr* to, const CUdeviceptr* from, const std::size_t* sizes,
                      std::size_t count, const CUmemcpyAttributes& attributes, CUstream stream) {
  STANDIN_NEEDS_CONTEXT();
  if (stream == nullptr || attributes.srcAccessOrder != CU_MEMCPY_SRC_ACCESS_ORDER_STREAM)
    return CUDA_ERROR_INVALID_VALUE;
  load(batched);
  std::vector<Copy> copies;
  copies.reserve(count);
  for (std::size_t index = 0; index < count; ++index)
    copies.emplace_back(to[index], from[index], sizes[index]);
  return launch(std::move(copies), stream);
}
#endif

}  // namespace
}  // namespace standin

using namespace standin;

// NOLINTBEGIN(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)
extern "C" {

CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, std::size_t size, CUstream stream) {
  STANDIN_NEEDS_CONTEXT();
  return launch({Copy(to, from, size)}, stream);
}

CUresult cuMemcpyPeerAsync(CUdeviceptr to, CUcontext /*its_context*/, CUdeviceptr from,
                           CUcontext /*source_context*/, std::size_t size, CUstream stream) {
  STANDIN_NEEDS_CONTEXT();
  return launch({Copy(to, from, size)}, stream, true);
}

#if CUDA_VERSION >= 12080
#undef cuMemcpyBatchAsync
CUresult cuMemcpyBatchAsync(CUdeviceptr* to, CUdeviceptr* from, std::size_t* sizes,
                            std::size_t count, CUmemcpyAttributes* attributes,
                            std::size_t* /*starts*/, std::size_t /*attribute_count*/,
                            std::size_t* failed, CUstream stream) {
  if (is_on("driver_12_0")) forbid("this driver has no batched copies");
  *failed = SIZE_MAX;
  return launch_batch(to, from, sizes, count, *attributes, stream);
}

CUresult cuMemcpyBatchAsync_v2(CUdeviceptr* to, CUdeviceptr* from, std::size_t* sizes,
                               std::size_t count, CUmemcpyAttributes* attributes,
                               std::size_t* /*starts*/, std::size_t /*attribute_count*/,
                               CUstream stream) {
  if (is_on("driver_12_")) forbid("this driver lacks that form of batched copies");
  return launch_batch(to, from, sizes, count, *attributes, stream);
}
#endif

}  // extern "C"
// NOLINTEND(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)
