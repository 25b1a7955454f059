#pragma once

#include <cuda.h>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>

// A strict stand-in for libcuda.so.1, with two GPUs. Device addresses fault when the host touches
// them, streams finish late on a thread of their own, and handles cross processes. Where the real
// driver returns an error, so does this. Where it may wait, this does. Where its behaviour is
// undefined, this aborts.

// NOLINTNEXTLINE(readability-identifier-naming): cuda.h names it.
struct CUctx_st {
  int device = 0;
  unsigned long long id = 0;
  unsigned peers = 0;           ///< One bit for each device that it has peer access to.
  unsigned loaded_kernels = 0;  ///< One bit for each of the driver's own.
};

namespace standin {

inline constexpr int device_count = 2;

// For tests; see controls.cpp.

[[noreturn]] void forbid(const char* what);
void count(const char* name, std::uint64_t amount = 1);
void note_maximum(const char* name, std::uint64_t value);
bool is_on(const char* setting);

/// Aborts on a worker's thread, unless `workers_may_wait` is on.
void may_wait_for_gpu(const char* call);

// Contexts.

/// Null without one, and before `cuInit`.
CUcontext current_context();
bool is_initialized();

// Streams.

/// Turns a default stream into the current context's own. Null without a context.
CUstream resolve(CUstream stream);
CUcontext context_of(CUstream stream);
/// `attempt` is called until it returns true. With 1,024 entries in the stream, this waits.
void enqueue(CUstream stream, std::function<bool()> attempt);
void finish(CUstream stream, const char* call);

/// What a free does: waits for all work in all streams, while other threads' calls wait for it.
void synchronize_exclusively(const char* call);
/// Returns once no thread is in `synchronize_exclusively`.
void await_driver_lock();
/// What an allocation does: waits for the streams that `cuStreamWaitValue32` holds.
void await_held_streams();

// Graph capture.

/// For a call that is unsafe during a capture. True if it has ruined one.
bool ruins_capture();
bool is_capturing(CUstream stream);
void ruin_capture(CUstream stream);

}  // namespace standin

#define STANDIN_NEEDS_CONTEXT()                                                 \
  if (!standin::is_initialized()) return CUDA_ERROR_NOT_INITIALIZED;            \
  if (standin::current_context() == nullptr) return CUDA_ERROR_INVALID_CONTEXT; \
  standin::await_driver_lock()

#define STANDIN_UNSAFE_IN_CAPTURE() \
  STANDIN_NEEDS_CONTEXT();          \
  if (standin::ruins_capture()) return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED
