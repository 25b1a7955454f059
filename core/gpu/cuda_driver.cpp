#include "core/diagnostics/error.hpp"
#include "core/gpu/driver.hpp"

#ifdef FERRY_HAS_CUDA
#include <bit>
#include <map>
#include <mutex>

#include "core/gpu/cuda_api.hpp"
#include "ferry/try.hpp"

namespace ferry::detail::gpu {
namespace {

CUdeviceptr address_of(const void* pointer) noexcept { return std::bit_cast<CUdeviceptr>(pointer); }

/// Calls `action` with `context` current.
template <class Action>
auto in_context(const CudaApi& api, ContextHandle context, Action action) -> decltype(action()) {
  FERRY_TRY(api.check(api.ctx_push_current(static_cast<CUcontext>(context)), "enter a context"));
  auto outcome = action();
  CUcontext left = nullptr;
  api.ctx_pop_current(&left);
  return outcome;
}

Result<void> call_in(const CudaApi& api, ContextHandle context, std::string_view what, auto call) {
  return in_context(api, context, [&] { return api.check(call(), what); });
}

class CudaEvent final : public Event {
 public:
  CudaEvent(const CudaApi& api, CUcontext context, CUevent event) noexcept
      : api_(api), context_(context), event_(event) {}

  ~CudaEvent() override {
    static_cast<void>(call_in(api_, context_, "", [this] { return api_.event_destroy(event_); }));
  }

  Result<bool> passed() override {
    return in_context(api_, context_, [this]() -> Result<bool> {
      const CUresult result = api_.event_query(event_);
      if (result == CUDA_ERROR_NOT_READY) return false;
      FERRY_TRY(api_.check(result, "finish a stream's work"));
      return true;
    });
  }

  Result<void> await() override {
    return call_in(api_, context_, "finish a stream's work",
                   [this] { return api_.event_synchronize(event_); });
  }

 private:
  const CudaApi& api_;
  CUcontext context_;
  CUevent event_;
};

/// What `cuPointerGetAttributes` reports. For a pointer that CUDA does not know, they stay zero.
struct Attributes {
  CUcontext context = nullptr;
  unsigned type = 0;
  unsigned managed = 0;
  int device = 0;
  unsigned exportable = 0;
  unsigned long long buffer_id = 0;
};

class CudaDriver final : public Driver {
 public:
  explicit CudaDriver(void* library) : api_(library) {}

  Result<void> initialize() {
    if (api_.missing != nullptr)
      return make_error(Errc::unsupported, "its driver lacks {}, and must be for CUDA 12 or later",
                        api_.missing);
    FERRY_TRY(api_.check(api_.init(0), "start"));
    int count = 0;
    FERRY_TRY(api_.check(api_.device_get_count(&count), "count the GPUs"));
    if (count == 0) return Error(Errc::unsupported, "there is no GPU");
    for (int index = 0; index < count; ++index) {
      Gpu& gpu = gpus_.emplace_back();
      FERRY_TRY(api_.check(api_.device_get(&gpu.handle, index), "find a GPU"));
      FERRY_TRY(api_.check(
          api_.device_get_name(gpu.name.data(), static_cast<int>(gpu.name.size()) - 1, gpu.handle),
          "name a GPU"));
    }
    return {};
  }

  [[nodiscard]] std::vector<std::string> names() const override {
    std::vector<std::string> all;
    all.reserve(gpus_.size());
    for (const Gpu& gpu : gpus_) all.emplace_back(gpu.name.data());
    return all;
  }

  Result<ContextHandle> primary_context(int device) override {
    Gpu& gpu = gpus_.at(static_cast<std::size_t>(device));
    const std::lock_guard lock(mutex_);
    if (gpu.primary == nullptr)
      FERRY_TRY(
          api_.check(api_.device_primary_ctx_retain(&gpu.primary, gpu.handle), "create a context"));
    return gpu.primary;
  }

  Result<Place> locate(std::span<std::byte> bytes) override {
    FERRY_TRY(const Attributes first, attributes_of(bytes.data()));
    FERRY_TRY(const Attributes last, attributes_of(&bytes.back()));
    if (first.type == 0 || last.type != first.type || last.device != first.device)
      return make_error(Errc::invalid_argument,
                        "the {} bytes at {} are not device, pinned or managed memory", bytes.size(),
                        static_cast<void*>(bytes.data()));
    const MemoryKind kind = first.managed != 0                 ? MemoryKind::managed
                            : first.type == CU_MEMORYTYPE_HOST ? MemoryKind::pinned
                                                               : MemoryKind::device;
    Place place{kind, std::max(first.device, 0), first.context, first.context == nullptr};
    // Stream-ordered and VMM memory belong to no context.
    if (place.context == nullptr) {
      FERRY_TRY(place.context, primary_context(place.device));
    }
    return place;
  }

  Result<std::byte*> allocate(const Place& place, std::size_t size) override {
    void* pinned = nullptr;
    CUdeviceptr address = 0;
    FERRY_TRY(call_in(api_, place.context, fmt::format("allocate {} bytes", size), [&] {
      if (place.kind == MemoryKind::device) return api_.mem_alloc(&address, size);
      if (place.kind == MemoryKind::managed)
        return api_.mem_alloc_managed(&address, size, CU_MEM_ATTACH_GLOBAL);
      return api_.mem_host_alloc(&pinned, size,
                                 CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP);
    }));
    return pinned != nullptr ? static_cast<std::byte*>(pinned) : std::bit_cast<std::byte*>(address);
  }

  void free(const Place& place, std::byte* memory) override {
    static_cast<void>(call_in(api_, place.context, "", [&] {
      return place.kind == MemoryKind::pinned ? api_.mem_free_host(memory)
                                              : api_.mem_free(address_of(memory));
    }));
  }

  // Streams are cached by the context's id and not its address, because the application may destroy
  // a context and get the same address for a new one.
  Result<CudaStream> own_stream(ContextHandle context, CopyDirection direction) override {
    unsigned long long id = 0;
    FERRY_TRY(
        api_.check(api_.ctx_get_id(static_cast<CUcontext>(context), &id), "identify a context"));
    const std::lock_guard lock(mutex_);
    CUstream& stream = streams_[{id, direction}];
    if (stream != nullptr) return stream;
    FERRY_TRY(call_in(api_, context, "create a stream", [&] {
      int least = 0;
      int greatest = 0;
      api_.ctx_get_stream_priority_range(&least, &greatest);
      return api_.stream_create_with_priority(&stream, CU_STREAM_NON_BLOCKING, greatest);
    }));
    return stream;
  }

  Result<void> copy(ContextHandle context, CudaStream stream, std::byte* to,
                    std::span<const std::byte> from) override {
    return call_in(api_, context, "copy", [&] {
      return api_.memcpy_async(address_of(to), address_of(from.data()), from.size(), stream);
    });
  }

  Result<std::unique_ptr<Event>> record_event(ContextHandle context, CudaStream stream) override {
    FERRY_TRY(CUcontext own, context_of(context, stream));
    return in_context(api_, own, [&]() -> Result<std::unique_ptr<Event>> {
      CUevent handle = nullptr;
      FERRY_TRY(
          api_.check(api_.event_create(&handle, CU_EVENT_DISABLE_TIMING | CU_EVENT_BLOCKING_SYNC),
                     "create an event"));
      std::unique_ptr<Event> event = std::make_unique<CudaEvent>(api_, own, handle);
      FERRY_TRY(api_.check(api_.event_record(handle, stream), "record an event"));
      return event;
    });
  }

  Result<void> hold(ContextHandle context, CudaStream stream, const std::uint32_t* word) override {
    FERRY_TRY(CUcontext own, context_of(context, stream));
    return call_in(api_, own, "make a stream wait", [&] {
      return api_.stream_wait_value32(stream, address_of(word), 1, CU_STREAM_WAIT_VALUE_GEQ);
    });
  }

  Result<Export> export_memory(ContextHandle context, const std::byte* memory) override {
    return in_context(api_, context, [&]() -> Result<Export> {
      FERRY_TRY(const Attributes found, attributes_of(memory));
      if (found.exportable == 0) return Error(Errc::unsupported, "the memory has no IPC handle");
      CUdeviceptr base = 0;
      CUipcMemHandle handle{};
      FERRY_TRY(api_.check(api_.mem_get_address_range(&base, nullptr, address_of(memory)),
                           "find an allocation"));
      FERRY_TRY(api_.check(api_.ipc_get_mem_handle(&handle, base), "export memory"));
      return Export{std::bit_cast<IpcHandle>(handle), found.buffer_id, address_of(memory) - base};
    });
  }

  Result<std::span<std::byte>> open(ContextHandle context, const IpcHandle& handle) override {
    return in_context(api_, context, [&]() -> Result<std::span<std::byte>> {
      CUdeviceptr base = 0;
      std::size_t size = 0;
      FERRY_TRY(api_.check(api_.ipc_open_mem_handle(&base, std::bit_cast<CUipcMemHandle>(handle),
                                                    CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS),
                           "open the peer's memory"));
      // If this call fails, the size stays 0 and the caller's bounds check rejects the access.
      api_.mem_get_address_range(nullptr, &size, base);
      return std::span(std::bit_cast<std::byte*>(base), size);
    });
  }

  void close(ContextHandle context, std::byte* base) override {
    static_cast<void>(
        call_in(api_, context, "", [&] { return api_.ipc_close_mem_handle(address_of(base)); }));
  }

  Result<void> enable_peer_access(const Place& from, const Place& to) override {
    if (from.context == to.context || to.kind != MemoryKind::device) return {};
    if (to.is_contextless && from.device == to.device) return {};
    if (to.is_contextless)
      return Error(Errc::unsupported, "it is stream-ordered or VMM memory of another GPU");
    const auto handle = [this](int device) {
      return gpus_.at(static_cast<std::size_t>(device)).handle;
    };
    int possible = 0;
    if (from.device != to.device)
      api_.device_can_access_peer(&possible, handle(from.device), handle(to.device));
    if (possible == 0)
      return make_error(Errc::unsupported,
                        "a context on cuda:{} has no peer access to that one on cuda:{}",
                        from.device, to.device);
    return call_in(api_, from.context, "enable peer access", [&] {
      const CUresult result = api_.ctx_enable_peer_access(static_cast<CUcontext>(to.context), 0);
      return result == CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED ? CUDA_SUCCESS : result;
    });
  }

 private:
  struct Gpu {
    CUdevice handle = 0;
    std::array<char, 256> name{};
    CUcontext primary = nullptr;
  };

  Result<Attributes> attributes_of(const void* pointer) const {
    Attributes found;
    std::array keys{CU_POINTER_ATTRIBUTE_CONTEXT,
                    CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
                    CU_POINTER_ATTRIBUTE_IS_MANAGED,
                    CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
                    CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE,
                    CU_POINTER_ATTRIBUTE_BUFFER_ID};
    std::array<void*, keys.size()> values{static_cast<void*>(&found.context),
                                          &found.type,
                                          &found.managed,
                                          &found.device,
                                          &found.exportable,
                                          &found.buffer_id};
    FERRY_TRY(api_.check(
        api_.pointer_get_attributes(keys.size(), keys.data(), values.data(), address_of(pointer)),
        "look a pointer up"));
    return found;
  }

  Result<CUcontext> context_of(ContextHandle fallback, CudaStream stream) const {
    CUcontext own = nullptr;
    FERRY_TRY(call_in(api_, fallback, "use that stream",
                      [&] { return api_.stream_get_ctx(stream, &own); }));
    return own;
  }

  const CudaApi api_;
  std::vector<Gpu> gpus_;
  std::mutex mutex_;
  std::map<std::pair<unsigned long long, CopyDirection>, CUstream> streams_;
};

Result<Driver*> start_cuda() {
  void* library = ::dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr)
    return make_error(Errc::unsupported, "CUDA is unusable: its driver did not load: {}",
                      ::dlerror());
  auto loaded = std::make_unique<CudaDriver>(library);
  if (const auto started = loaded->initialize(); !started)
    return make_error(Errc::unsupported, "CUDA is unusable: {}", started.error().message());
  return loaded.release();
}

}  // namespace

// Never destroyed: buffers in static storage may need it.
Result<Driver*> load_driver() {
  static const auto* const outcome = new Result<Driver*>(start_cuda());
  return *outcome;
}

}  // namespace ferry::detail::gpu
#else
ferry::Result<ferry::detail::gpu::Driver*> ferry::detail::gpu::load_driver() {
  return Error(Errc::unsupported, "CUDA is unusable: this build was made without its toolkit");
}
#endif
