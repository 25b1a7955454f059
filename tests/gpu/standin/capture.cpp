// Graph capture, as far as other calls can ruin it. The captured work is not kept.

#include <map>
#include <utility>

#include "tests/gpu/standin/standin.hpp"

namespace standin {
namespace {

struct Captures {
  std::mutex mutex;
  std::map<CUstream, bool> is_ruined;
};

Captures& captures() {
  static auto* const instance = new Captures;
  return *instance;
}

thread_local CUstreamCaptureMode capture_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;

}  // namespace

bool ruins_capture() {
  if (capture_mode == CU_STREAM_CAPTURE_MODE_RELAXED) return false;
  const std::lock_guard lock(captures().mutex);
  for (auto& [stream, is_ruined] : captures().is_ruined) is_ruined = true;
  return !captures().is_ruined.empty();
}

bool is_capturing(CUstream stream) {
  const std::lock_guard lock(captures().mutex);
  return captures().is_ruined.contains(stream);
}

void ruin_capture(CUstream stream) {
  const std::lock_guard lock(captures().mutex);
  if (captures().is_ruined.contains(stream)) captures().is_ruined[stream] = true;
}

}  // namespace standin

using namespace standin;

// NOLINTBEGIN(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)
extern "C" {

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode* mode) {
  std::swap(*mode, capture_mode);
  return CUDA_SUCCESS;
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode) {
  if (mode != CU_STREAM_CAPTURE_MODE_GLOBAL) return CUDA_ERROR_NOT_SUPPORTED;
  const std::lock_guard lock(captures().mutex);
  captures().is_ruined[stream] = false;
  return CUDA_SUCCESS;
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph* graph) {
  *graph = nullptr;
  const std::lock_guard lock(captures().mutex);
  const auto capture = captures().is_ruined.extract(stream);
  return capture && !capture.mapped() ? CUDA_SUCCESS : CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus* status) {
  *status = is_capturing(stream) ? CU_STREAM_CAPTURE_STATUS_ACTIVE : CU_STREAM_CAPTURE_STATUS_NONE;
  return CUDA_SUCCESS;
}

}  // extern "C"
// NOLINTEND(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)
