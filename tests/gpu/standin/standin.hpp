#pragma once

#include <cuda.h>

#include <cstddef>
#include <memory>
#include <mutex>

// A strict stand-in for libcuda.so.1, with two GPUs. Device addresses fault when the host touches
// them, streams finish late on a thread of their own, and IPC handles cross processes. Where the
// real driver returns an error, so does this. Where its behaviour is undefined, this aborts.

// NOLINTNEXTLINE(readability-identifier-naming): cuda.h names it.
struct CUctx_st {
  int device = 0;
  unsigned long long id = 0;
};

namespace standin {

inline constexpr int device_count = 2;

[[noreturn]] void forbid(const char* what);

/// Aborts on a worker's thread, unless STANDIN_CUDA_WORKERS_MAY_WAIT is set.
void may_wait_for_gpu(const char* call);

/// Null without one, and before `cuInit`.
CUcontext current_context();
bool is_initialized();

/// Where the stand-in itself reaches some bytes.
struct Reached {
  std::byte* bytes;
  std::shared_ptr<void> allocation;  ///< Null for pageable memory.
};

/// Aborts if the range leaves its allocation.
Reached reach(CUdeviceptr address, std::size_t size);

}  // namespace standin

#define STANDIN_NEEDS_CONTEXT()                                      \
  if (!standin::is_initialized()) return CUDA_ERROR_NOT_INITIALIZED; \
  if (standin::current_context() == nullptr) return CUDA_ERROR_INVALID_CONTEXT
