#pragma once

#include <cuda.h>
#include <dlfcn.h>

#include <bit>

#include "core/diagnostics/error.hpp"
#include "core/gpu/driver.hpp"
#include "core/gpu/holds.hpp"
#include "ferry/try.hpp"

// The CUDA driver's functions, looked up at run time so that Ferry does not link to libcuda.

// cuda.h renames some functions to their current version, so each name is expanded before it is
// turned into text.
#define FERRY_CUDA_TEXT(name) #name
// NOLINTBEGIN(bugprone-macro-parentheses): `member` is a declarator.
#define FERRY_CUDA_FUNCTION(member, name) \
  decltype(&(name)) member = find<decltype(&(name))>(FERRY_CUDA_TEXT(name))
// NOLINTEND(bugprone-macro-parentheses)

namespace ferry::detail::gpu {

inline CUdeviceptr address_of(const void* pointer) noexcept {
  return std::bit_cast<CUdeviceptr>(pointer);
}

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

  /// Calls `action` with `context` current. In the default capture mode, a query or an allocation
  /// here would ruin a graph that another thread is capturing.
  template <class Action>
  auto wait_in(ContextHandle context, Action action) const -> decltype(action()) {
    FERRY_TRY(check(ctx_push_current(static_cast<CUcontext>(context)), "enter a context"));
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    thread_exchange_stream_capture_mode(&mode);
    auto outcome = action();
    thread_exchange_stream_capture_mode(&mode);
    CUcontext left = nullptr;
    ctx_pop_current(&left);
    return outcome;
  }

  /// The same for an action that waits for no stream of the application's.
  template <class Action>
  auto in(ContextHandle context, Action action) const -> decltype(action()) {
    const WatchedCall watched;
    return wait_in(context, action);
  }

  /// These two are for an action that is one call of the driver.
  Result<void> call_in(ContextHandle context, std::string_view what, auto call) const {
    return in(context, [&] { return check(call(), what); });
  }
  Result<void> waiting_call_in(ContextHandle context, std::string_view what, auto call) const {
    return wait_in(context, [&] { return check(call(), what); });
  }

  /// Reads attributes of a pointer. For one that CUDA does not know, the values stay as they are.
  template <class... Values>
  Result<void> look_up(const void* pointer, std::array<CUpointer_attribute, sizeof...(Values)> keys,
                       Values&... values) const {
    const WatchedCall watched;
    std::array<void*, sizeof...(Values)> places{static_cast<void*>(&values)...};
    return check(
        pointer_get_attributes(keys.size(), keys.data(), places.data(), address_of(pointer)),
        "look a pointer up");
  }

  /// For a function that only newer drivers have.
  [[nodiscard]] void* find_optional(const char* name) const { return ::dlsym(library_, name); }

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
  FERRY_CUDA_FUNCTION(driver_get_version, cuDriverGetVersion);
  FERRY_CUDA_FUNCTION(device_get_uuid, cuDeviceGetUuid);
  FERRY_CUDA_FUNCTION(device_get_pci_bus_id, cuDeviceGetPCIBusId);
  FERRY_CUDA_FUNCTION(device_get_attribute, cuDeviceGetAttribute);
  FERRY_CUDA_FUNCTION(device_get_p2p_attribute, cuDeviceGetP2PAttribute);
  FERRY_CUDA_FUNCTION(device_primary_ctx_get_state, cuDevicePrimaryCtxGetState);
  FERRY_CUDA_FUNCTION(ctx_synchronize, cuCtxSynchronize);
  FERRY_CUDA_FUNCTION(thread_exchange_stream_capture_mode, cuThreadExchangeStreamCaptureMode);
  FERRY_CUDA_FUNCTION(pointer_set_attribute, cuPointerSetAttribute);
  FERRY_CUDA_FUNCTION(memcpy_peer_async, cuMemcpyPeerAsync);
  FERRY_CUDA_FUNCTION(stream_synchronize, cuStreamSynchronize);
  FERRY_CUDA_FUNCTION(stream_is_capturing, cuStreamIsCapturing);
  FERRY_CUDA_FUNCTION(stream_wait_event, cuStreamWaitEvent);
  FERRY_CUDA_FUNCTION(mem_pool_create, cuMemPoolCreate);
  FERRY_CUDA_FUNCTION(mem_pool_destroy, cuMemPoolDestroy);
  FERRY_CUDA_FUNCTION(mem_pool_set_access, cuMemPoolSetAccess);
  FERRY_CUDA_FUNCTION(mem_alloc_from_pool_async, cuMemAllocFromPoolAsync);
  FERRY_CUDA_FUNCTION(mem_pool_export_to_shareable_handle, cuMemPoolExportToShareableHandle);
  FERRY_CUDA_FUNCTION(mem_pool_import_from_shareable_handle, cuMemPoolImportFromShareableHandle);
  FERRY_CUDA_FUNCTION(mem_pool_export_pointer, cuMemPoolExportPointer);
  FERRY_CUDA_FUNCTION(mem_pool_import_pointer, cuMemPoolImportPointer);
  FERRY_CUDA_FUNCTION(mem_retain_allocation_handle, cuMemRetainAllocationHandle);
  FERRY_CUDA_FUNCTION(mem_export_to_shareable_handle, cuMemExportToShareableHandle);
  FERRY_CUDA_FUNCTION(mem_import_from_shareable_handle, cuMemImportFromShareableHandle);
  FERRY_CUDA_FUNCTION(mem_release, cuMemRelease);
  FERRY_CUDA_FUNCTION(mem_address_reserve, cuMemAddressReserve);
  FERRY_CUDA_FUNCTION(mem_address_free, cuMemAddressFree);
  FERRY_CUDA_FUNCTION(mem_map, cuMemMap);
  FERRY_CUDA_FUNCTION(mem_unmap, cuMemUnmap);
  FERRY_CUDA_FUNCTION(mem_set_access, cuMemSetAccess);
  FERRY_CUDA_FUNCTION(mem_get_handle_for_address_range, cuMemGetHandleForAddressRange);
  FERRY_CUDA_FUNCTION(flush_gpu_direct_rdma_writes, cuFlushGPUDirectRDMAWrites);
};

}  // namespace ferry::detail::gpu
