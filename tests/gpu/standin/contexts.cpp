#include <array>
#include <atomic>
#include <cstdio>
#include <cstring>

#include "tests/gpu/standin/standin.hpp"

namespace standin {
namespace {

std::atomic<bool> initialized{false};
std::atomic<unsigned long long> last_context_id{device_count};
std::array<CUctx_st, device_count> primaries{CUctx_st{0, 1}, CUctx_st{1, 2}};
std::array<std::atomic<bool>, device_count> primary_is_active{};

thread_local std::array<CUcontext, 16> context_stack{};
thread_local std::size_t context_depth = 0;

CUresult check_device(int device) {
  if (!initialized) return CUDA_ERROR_NOT_INITIALIZED;
  return device >= 0 && device < device_count ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

}  // namespace

CUcontext current_context() {
  return context_depth > 0 ? context_stack.at(context_depth - 1) : nullptr;
}

bool is_initialized() { return initialized; }

}  // namespace standin

using namespace standin;

// NOLINTBEGIN(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)
extern "C" {

CUresult cuInit(unsigned flags) {
  if (flags != 0) return CUDA_ERROR_INVALID_VALUE;
  initialized = true;
  return CUDA_SUCCESS;
}

CUresult cuGetErrorString(CUresult error, const char** text) {
  *text = error == CUDA_ERROR_OUT_OF_MEMORY ? "out of memory" : "the stand-in refuses that";
  return CUDA_SUCCESS;
}

CUresult cuDriverGetVersion(int* version) {
  *version = is_on("driver_12_0") ? 12000 : is_on("driver_12_8") ? 12080 : 13000;
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int* count) {
  if (initialized) *count = device_count;
  return check_device(0);
}

CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  *device = ordinal;
  return check_device(ordinal);
}

CUresult cuDeviceGetName(char* name, int length, CUdevice device) {
  std::snprintf(name, static_cast<std::size_t>(length), "Stand-in GPU");
  return check_device(device);
}

CUresult cuDeviceGetUuid(CUuuid* uuid, CUdevice device) {
  std::memset(uuid->bytes, 'a' + device, sizeof uuid->bytes);
  return check_device(device);
}

CUresult cuDeviceGetPCIBusId(char* text, int length, CUdevice device) {
  std::snprintf(text, static_cast<std::size_t>(length), "0000:%s:00.0", device == 0 ? "3B" : "AF");
  return check_device(device);
}

// The GPUs do not order an adapter's writes by themselves, as those before Ampere.
CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice device) {
  *value = attribute == CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_FLUSH_WRITES_OPTIONS
               ? CU_FLUSH_GPU_DIRECT_RDMA_WRITES_OPTION_HOST
               : 0;
  return check_device(device);
}

CUresult cuDeviceGetP2PAttribute(int* value, CUdevice_P2PAttribute attribute, CUdevice from,
                                 CUdevice to) {
  if (attribute != CU_DEVICE_P2P_ATTRIBUTE_NATIVE_ATOMIC_SUPPORTED) return CUDA_ERROR_INVALID_VALUE;
  *value = is_on("no_native_atomics") ? 0 : 1;
  return from == to ? CUDA_ERROR_INVALID_DEVICE : check_device(to);
}

CUresult cuFlushGPUDirectRDMAWrites(CUflushGPUDirectRDMAWritesTarget /*target*/,
                                    CUflushGPUDirectRDMAWritesScope /*scope*/) {
  STANDIN_NEEDS_CONTEXT();
  count("rdma_flushes");
  return CUDA_SUCCESS;
}

CUresult cuDeviceCanAccessPeer(int* possible, CUdevice device, CUdevice peer) {
  *possible = device != peer ? 1 : 0;
  return check_device(peer);
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  if (const CUresult valid = check_device(device)) return valid;
  if (auto& is_active = primary_is_active.at(static_cast<std::size_t>(device)); !is_active) {
    may_wait_for_gpu("creating a context");
    await_held_streams();
    is_active = true;
  }
  *context = &primaries.at(static_cast<std::size_t>(device));
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned* flags, int* active) {
  if (const CUresult valid = check_device(device)) return valid;
  *flags = 0;
  *active = primary_is_active.at(static_cast<std::size_t>(device)) ? 1 : 0;
  return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext context) {
  if (context == nullptr) return CUDA_ERROR_INVALID_CONTEXT;
  context_stack.at(context_depth++) = context;
  return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext* context) {
  if (current_context() == nullptr) return CUDA_ERROR_INVALID_CONTEXT;
  if (context != nullptr) *context = current_context();
  --context_depth;
  return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext* context) {
  *context = current_context();
  return CUDA_SUCCESS;
}

// The form that every driver since CUDA 3.2 has. The context is never destroyed.
CUresult cuCtxCreate_v2(CUcontext* context, unsigned /*flags*/, CUdevice device) {
  if (const CUresult valid = check_device(device)) return valid;
  static std::array<CUctx_st, 16> others;
  const unsigned long long id = ++last_context_id;
  *context = &(others.at(id) = {device, id});
  return cuCtxPushCurrent(*context);
}

CUresult cuCtxGetId(CUcontext context, unsigned long long* id) {
  if (context == nullptr) return CUDA_ERROR_INVALID_CONTEXT;
  *id = context->id;
  return CUDA_SUCCESS;
}

CUresult cuCtxGetStreamPriorityRange(int* least, int* greatest) {
  STANDIN_NEEDS_CONTEXT();
  *least = 0;
  *greatest = -1;
  return CUDA_SUCCESS;
}

CUresult cuCtxEnablePeerAccess(CUcontext peer, unsigned flags) {
  STANDIN_NEEDS_CONTEXT();
  if (peer->device == current_context()->device || flags != 0) return CUDA_ERROR_INVALID_DEVICE;
  const unsigned bit = 1U << peer->device;
  const std::atomic_ref peers(current_context()->peers);
  if ((peers.load() & bit) != 0) return CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED;
  await_held_streams();
  peers |= bit;
  return CUDA_SUCCESS;
}

}  // extern "C"
// NOLINTEND(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)
