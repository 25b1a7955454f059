#pragma once

#include "core/gpu/cuda/api.hpp"

namespace ferry::detail::gpu {

/// The context of an application's stream, or `fallback` for the default stream. A stream that is
/// capturing a graph is `invalid_argument`, because its work does not run.
inline Result<CUcontext> context_of(const CudaApi& api, ContextHandle fallback, CudaStream stream) {
  CUcontext own = nullptr;
  CUstreamCaptureStatus capture = CU_STREAM_CAPTURE_STATUS_NONE;
  FERRY_TRY(api.call_in(fallback, "use that stream", [&] {
    const CUresult result = api.stream_is_capturing(stream, &capture);
    return result != CUDA_SUCCESS ? result : api.stream_get_ctx(stream, &own);
  }));
  if (capture == CU_STREAM_CAPTURE_STATUS_NONE) return own;
  return Error(Errc::invalid_argument, "the stream is capturing a graph, so its work does not run");
}

class CudaEvent final : public Event {
 public:
  static Result<std::unique_ptr<Event>> record(const CudaApi& api, ContextHandle context,
                                               CudaStream stream) {
    FERRY_TRY(CUcontext own, context_of(api, context, stream));
    return api.in(own, [&]() -> Result<std::unique_ptr<Event>> {
      CUevent handle = nullptr;
      FERRY_TRY(
          api.check(api.event_create(&handle, CU_EVENT_DISABLE_TIMING | CU_EVENT_BLOCKING_SYNC),
                    "create an event"));
      std::unique_ptr<Event> event = std::make_unique<CudaEvent>(api, own, handle);
      FERRY_TRY(api.check(api.event_record(handle, stream), "record an event"));
      return event;
    });
  }

  CudaEvent(const CudaApi& api, CUcontext context, CUevent event) noexcept
      : api_(api), context_(context), event_(event) {}

  ~CudaEvent() override {
    static_cast<void>(api_.call_in(context_, "", [this] { return api_.event_destroy(event_); }));
  }

  Result<bool> passed() override {
    return api_.in(context_, [this]() -> Result<bool> {
      const CUresult result = api_.event_query(event_);
      if (result == CUDA_ERROR_NOT_READY) return false;
      FERRY_TRY(api_.check(result, "finish a stream's work"));
      return true;
    });
  }

  Result<void> await() override {
    return api_.waiting_call_in(context_, "finish a stream's work",
                                [this] { return api_.event_synchronize(event_); });
  }

  Result<void> precede(ContextHandle context, CudaStream stream) override {
    FERRY_TRY(CUcontext own, context_of(api_, context, stream));
    return api_.call_in(own, "make a stream wait",
                        [&] { return api_.stream_wait_event(stream, event_, 0); });
  }

 private:
  const CudaApi& api_;
  CUcontext context_;
  CUevent event_;
};

}  // namespace ferry::detail::gpu
