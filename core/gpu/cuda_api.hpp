#pragma once

#include <cuda.h>
#include <dlfcn.h>

#include "core/diagnostics/error.hpp"

// The CUDA driver's functions, looked up at run time so that Ferry does not link to libcuda.

// cuda.h renames some functions to their current version, so each name is expanded before it is
// turned into text.
#define FERRY_CUDA_TEXT(name) #name
// NOLINTBEGIN(bugprone-macro-parentheses): `member` is a declarator.
#define FERRY_CUDA_FUNCTION(member, name) \
  decltype(&(name)) member = find<decltype(&(name))>(FERRY_CUDA_TEXT(name))
// NOLINTEND(bugprone-macro-parentheses)

namespace ferry::detail::gpu {

/// The driver's functions, from a library that stays loaded.
class CudaApi {
  template <class Pointer>
  Pointer find(const char* name) {
    void* address = ::dlsym(library_, name);
    if (address == nullptr) missing = name;
    return reinterpret_cast<Pointer>(address);
  }

  void* library_;

 public:
  explicit CudaApi(void* library) : library_(library) {}

  [[nodiscard]] Result<void> check(CUresult result, std::string_view action) const {
    if (result == CUDA_SUCCESS) return {};
    const char* text = nullptr;
    get_error_string(result, &text);
    return make_error(result == CUDA_ERROR_OUT_OF_MEMORY ? Errc::out_of_memory : Errc::system,
                      "CUDA cannot {}: {} (error {})", action, text != nullptr ? text : "unknown",
                      static_cast<int>(result));
  }

  /// The name of a function that the library lacks, if any.
  const char* missing = nullptr;

  FERRY_CUDA_FUNCTION(init, cuInit);
  FERRY_CUDA_FUNCTION(get_error_string, cuGetErrorString);
  FERRY_CUDA_FUNCTION(device_get, cuDeviceGet);
  FERRY_CUDA_FUNCTION(device_get_count, cuDeviceGetCount);
  FERRY_CUDA_FUNCTION(device_get_name, cuDeviceGetName);
  FERRY_CUDA_FUNCTION(device_can_access_peer, cuDeviceCanAccessPeer);
  FERRY_CUDA_FUNCTION(device_primary_ctx_retain, cuDevicePrimaryCtxRetain);
  FERRY_CUDA_FUNCTION(ctx_push_current, cuCtxPushCurrent);
  FERRY_CUDA_FUNCTION(ctx_pop_current, cuCtxPopCurrent);
  FERRY_CUDA_FUNCTION(ctx_get_id, cuCtxGetId);
  FERRY_CUDA_FUNCTION(ctx_get_stream_priority_range, cuCtxGetStreamPriorityRange);
  FERRY_CUDA_FUNCTION(ctx_enable_peer_access, cuCtxEnablePeerAccess);
  FERRY_CUDA_FUNCTION(pointer_get_attributes, cuPointerGetAttributes);
  FERRY_CUDA_FUNCTION(mem_alloc, cuMemAlloc);
  FERRY_CUDA_FUNCTION(mem_alloc_managed, cuMemAllocManaged);
  FERRY_CUDA_FUNCTION(mem_host_alloc, cuMemHostAlloc);
  FERRY_CUDA_FUNCTION(mem_free, cuMemFree);
  FERRY_CUDA_FUNCTION(mem_free_host, cuMemFreeHost);
  FERRY_CUDA_FUNCTION(mem_get_address_range, cuMemGetAddressRange);
  FERRY_CUDA_FUNCTION(memcpy_async, cuMemcpyAsync);
  FERRY_CUDA_FUNCTION(stream_create_with_priority, cuStreamCreateWithPriority);
  FERRY_CUDA_FUNCTION(stream_get_ctx, cuStreamGetCtx);
  FERRY_CUDA_FUNCTION(stream_wait_value32, cuStreamWaitValue32);
  FERRY_CUDA_FUNCTION(event_create, cuEventCreate);
  FERRY_CUDA_FUNCTION(event_record, cuEventRecord);
  FERRY_CUDA_FUNCTION(event_query, cuEventQuery);
  FERRY_CUDA_FUNCTION(event_synchronize, cuEventSynchronize);
  FERRY_CUDA_FUNCTION(event_destroy, cuEventDestroy);
  FERRY_CUDA_FUNCTION(ipc_get_mem_handle, cuIpcGetMemHandle);
  FERRY_CUDA_FUNCTION(ipc_open_mem_handle, cuIpcOpenMemHandle);
  FERRY_CUDA_FUNCTION(ipc_close_mem_handle, cuIpcCloseMemHandle);
};

}  // namespace ferry::detail::gpu
