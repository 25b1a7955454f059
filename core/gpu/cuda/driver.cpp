#include "core/gpu/driver.hpp"

#include <algorithm>
#include <map>
#include <mutex>
#include <set>

#include "core/gpu/cuda/copies.hpp"
#include "core/gpu/cuda/devices.hpp"
#include "core/gpu/cuda/events.hpp"
#include "core/gpu/cuda/sharing.hpp"

namespace ferry::detail::gpu {
namespace {

std::atomic<int> first_used_device{-1};

// No lock is held across a call of the driver, since that could block a worker behind it.
class CudaDriver final : public Driver {
 public:
  explicit CudaDriver(void* library) : api_(library) {}

  Result<void> initialize() {
    if (api_.missing != nullptr)
      return make_error(Errc::unsupported, "its driver lacks {}, and must be for CUDA 12 or later",
                        api_.missing);
    FERRY_TRY(api_.check(api_.init(0), "start"));
    launcher_.find_batches();
    return list_gpus(api_, gpus_);
  }

  [[nodiscard]] std::vector<std::string> names() const override {
    std::vector<std::string> all(gpus_.size());
    std::ranges::transform(gpus_, all.begin(), &Gpu::name);
    return all;
  }

  [[nodiscard]] std::string pci_address(int device) const override {
    return gpu(device).pci_address;
  }
  [[nodiscard]] std::uint32_t fingerprint(int device) const override {
    return gpu(device).fingerprint;
  }

  [[nodiscard]] bool has_native_atomics(int device, std::uint32_t other) const override {
    const auto found = std::ranges::find(gpus_, other, &Gpu::fingerprint);
    int is_native = other == fingerprint(device) ? 1 : 0;
    if (is_native == 0 && found != gpus_.end()) {
      api_.device_get_p2p_attribute(&is_native, CU_DEVICE_P2P_ATTRIBUTE_NATIVE_ATOMIC_SUPPORTED,
                                    gpu(device).handle, found->handle);
    }
    return is_native != 0;
  }

  Result<ContextHandle> primary_context(int device) override {
    if (CUcontext known = gpu(device).primary) return known;
    FERRY_TRY(const auto permit, Permit::request_to("use a GPU for the first time"));
    CUcontext context = nullptr;
    FERRY_TRY(api_.check(api_.device_primary_ctx_retain(&context, gpu(device).handle),
                         "create a context"));
    FERRY_TRY(streams_of(context));
    int none = -1;
    first_used_device.compare_exchange_strong(none, device);
    return gpu(device).primary = context;
  }

  Result<Place> locate(std::span<std::byte> bytes) override {
    CUcontext context = nullptr;
    unsigned is_managed = 0;
    std::array<unsigned, 2> type{};
    std::array<int, 2> device{};
    FERRY_TRY(api_.look_up(bytes.data(),
                           {CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
                            CU_POINTER_ATTRIBUTE_CONTEXT, CU_POINTER_ATTRIBUTE_IS_MANAGED},
                           type[0], device[0], context, is_managed));
    FERRY_TRY(api_.look_up(&bytes.back(),
                           {CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL},
                           type[1], device[1]));
    if (type[0] == 0 || type[1] != type[0] || device[1] != device[0])
      return make_error(
          Errc::invalid_argument, "the {} bytes at {} are not device, pinned or managed memory{}",
          bytes.size(), static_cast<void*>(bytes.data()),
          type[0] != 0 ? " throughout: they run past the end of their allocation" : "");
    const MemoryKind kind = is_managed != 0                 ? MemoryKind::managed
                            : type[0] == CU_MEMORYTYPE_HOST ? MemoryKind::pinned
                                                            : MemoryKind::device;
    // Stream-ordered and VMM memory belong to no context. Other memory needs the primary one too,
    // for staging, and it is made here so that no worker has to.
    const int index = std::max(device[0], 0);
    FERRY_TRY(ContextHandle primary, primary_context(index));
    if (context != nullptr && context != primary) FERRY_TRY(streams_of(context));
    return Place{kind, index, context != nullptr ? context : primary, context == nullptr};
  }

  Result<std::byte*> allocate(const Place& place, std::size_t size) override {
    if (place.is_contextless) return allocate_in_stream(place, size);
    void* pinned = nullptr;
    CUdeviceptr address = 0;
    FERRY_TRY(api_.waiting_call_in(place.context, fmt::format("allocate {} bytes", size), [&] {
      if (place.kind == MemoryKind::device) return api_.mem_alloc(&address, size);
      if (place.kind == MemoryKind::managed)
        return api_.mem_alloc_managed(&address, size, CU_MEM_ATTACH_GLOBAL);
      return api_.mem_host_alloc(&pinned, size,
                                 CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP);
    }));
    return pinned != nullptr ? static_cast<std::byte*>(pinned) : std::bit_cast<std::byte*>(address);
  }

  void free(const Place& place, std::byte* memory) override {
    static_cast<void>(api_.waiting_call_in(place.context, "", [&] {
      return place.kind == MemoryKind::pinned ? api_.mem_free_host(memory)
                                              : api_.mem_free(address_of(memory));
    }));
  }

  // A free waits for the context as `cuCtxSynchronize` does, and is allowed during a capture.
  void await_context(ContextHandle context) override {
    static_cast<void>(api_.waiting_call_in(context, "", [this] {
      CUdeviceptr spare = 0;
      return api_.mem_alloc(&spare, 1) == CUDA_SUCCESS ? api_.mem_free(spare)
                                                       : api_.ctx_synchronize();
    }));
  }

  Result<CudaStream> own_stream(ContextHandle context, OwnStream which) override {
    FERRY_TRY(const Streams streams, streams_of(context));
    return streams.at(static_cast<std::size_t>(which));
  }

  Result<Route> route(const Place& to, const Place& from, std::size_t lane) override {
    const auto is_on_gpu = [](const Place& side) {
      return side.kind == MemoryKind::device || side.kind == MemoryKind::managed;
    };
    const bool is_between_gpus = is_on_gpu(to) && is_on_gpu(from);
    Route way{is_on_gpu(to) ? to.context : from.context};
    FERRY_TRY(const Streams streams, streams_of(way.context));
    const auto which = is_between_gpus ? OwnStream::first_between_gpus
                       : is_on_gpu(to) ? OwnStream::to_device
                                       : OwnStream::to_host;
    way.stream = streams.at(static_cast<std::size_t>(which) +
                            (is_between_gpus ? lane % streams_between_gpus : 0));
    if (is_between_gpus && to.device != from.device) {
      // Without peer access the copy still works, through the host.
      static_cast<void>(enable_peer_access(to, from));
      if (from.is_contextless) way.source_context = from.context;
    }
    way.takes_batches = launcher_.has_batches() && way.source_context == nullptr &&
                        to.kind != MemoryKind::host && from.kind != MemoryKind::host;
    return way;
  }

  Result<void> copy(const Route& way, std::span<const CopyRange> ranges) override {
    return launcher_.launch(way, ranges);
  }

  Result<void> finish(const Route& way) override {
    return api_.call_in(way.context, "finish a stream's work",
                        [&] { return api_.stream_synchronize(way.stream); });
  }

  Result<std::unique_ptr<Event>> record_event(ContextHandle context, CudaStream stream) override {
    return CudaEvent::record(api_, context, stream);
  }

  Result<void> hold(ContextHandle context, CudaStream stream, const std::uint32_t* word,
                    std::uint32_t value) override {
    FERRY_TRY(CUcontext own, context_of(api_, context, stream));
    return api_.call_in(own, "make a stream wait", [&] {
      return api_.stream_wait_value32(stream, address_of(word), value, CU_STREAM_WAIT_VALUE_GEQ);
    });
  }

  // What fails here fails again when it is needed, and is reported then.
  void prepare_for_holds() override {
    for (int device = 0; device < std::ssize(gpus_); ++device) {
      if (gpu(device).is_prepared_for_holds) continue;
      unsigned flags = 0;
      int is_active = 0;
      api_.device_primary_ctx_get_state(gpu(device).handle, &flags, &is_active);
      if (is_active != 0) gpu(device).is_prepared_for_holds = prepare_for_holds(device).ok();
    }
  }

  Result<Allocation> allocation_of(const Place& place, std::span<std::byte> bytes) override {
    return find_allocation(api_, place, bytes);
  }
  bool exists(const Allocation& allocation) override { return still_exists(api_, allocation); }
  Result<Export> export_allocation(ContextHandle context, const Allocation& allocation) override {
    return share_allocation(api_, context, allocation);
  }
  Result<Import> open(const Place& user, const ForeignAllocation& allocation) override {
    return open_allocation(api_, user, allocation);
  }

  Result<void> enable_peer_access(const Place& from, const Place& to) override {
    if (from.context == to.context || to.kind != MemoryKind::device) return {};
    if (to.is_contextless && from.device == to.device) return {};
    if (to.is_contextless)
      return Error(Errc::unsupported, "it is stream-ordered or VMM memory of another GPU");
    FERRY_TRY(const auto first, id_of(from.context));
    FERRY_TRY(const auto second, id_of(to.context));
    if (const std::lock_guard lock(mutex_); peers_.contains({first, second})) return {};
    int possible = 0;
    if (from.device != to.device)
      api_.device_can_access_peer(&possible, gpu(from.device).handle, gpu(to.device).handle);
    if (possible == 0)
      return make_error(Errc::unsupported,
                        "a context on cuda:{} has no peer access to that one on cuda:{}",
                        from.device, to.device);
    const auto permit = Permit::request();
    if (!permit) return Error(Errc::refused, "peer access cannot begin while a stream is held");
    FERRY_TRY(api_.waiting_call_in(from.context, "enable peer access", [&] {
      const CUresult result = api_.ctx_enable_peer_access(static_cast<CUcontext>(to.context), 0);
      return result == CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED ? CUDA_SUCCESS : result;
    }));
    const std::lock_guard lock(mutex_);
    peers_.insert({first, second});
    return {};
  }

  Result<DmaBuf> prepare_for_rdma(const Place& place, std::span<std::byte> bytes) override {
    Gpu& own = gpu(place.device);
    if (!own.orders_remote_writes && !own.flushes_remote_writes)
      return Error(Errc::unsupported, "the GPU neither orders nor flushes an adapter's writes");
    own.is_used_by_rdma = true;
    return api_.in(place.context, [&]() -> Result<DmaBuf> {
      // Otherwise the application's `cudaMemcpy` can return before an adapter would see its data.
      // VMM and pool memory lack this attribute.
      constexpr unsigned on = 1;
      const CUdeviceptr start = address_of(bytes.data());
      api_.pointer_set_attribute(&on, CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, start);
      const auto page = static_cast<std::size_t>(::getpagesize());
      const std::size_t offset = start % page;
      int file = -1;
      const CUresult result = api_.mem_get_handle_for_address_range(
          &file, start - offset, (offset + bytes.size() + page - 1) / page * page,
          CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD, 0);
      return DmaBuf{Fd(result == CUDA_SUCCESS ? file : -1), offset};
    });
  }

  void flush_remote_writes() override {
    for (const Gpu& each : gpus_) {
      if (!each.is_used_by_rdma || each.orders_remote_writes) continue;
      static_cast<void>(api_.call_in(each.primary.load(), "", [this] {
        return api_.flush_gpu_direct_rdma_writes(CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TARGET_CURRENT_CTX,
                                                 CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TO_OWNER);
      }));
    }
  }

 private:
  using ContextId = unsigned long long;
  using Streams = std::array<CUstream, static_cast<std::size_t>(OwnStream::first_between_gpus) +
                                           streams_between_gpus>;

  [[nodiscard]] Gpu& gpu(int device) { return gpus_.at(static_cast<std::size_t>(device)); }
  [[nodiscard]] const Gpu& gpu(int device) const {
    return gpus_.at(static_cast<std::size_t>(device));
  }

  // The application may destroy a context and get the same address for a new one.
  Result<ContextId> id_of(ContextHandle context) const {
    ContextId id = 0;
    FERRY_TRY(
        api_.check(api_.ctx_get_id(static_cast<CUcontext>(context), &id), "identify a context"));
    return id;
  }

  Result<Streams> streams_of(ContextHandle context) {
    FERRY_TRY(const ContextId id, id_of(context));
    if (const std::lock_guard lock(mutex_); streams_.contains(id)) return streams_[id];
    FERRY_TRY(const auto permit, Permit::request_to("use a CUDA context for the first time"));
    Streams streams{};
    for (CUstream& stream : streams) {
      FERRY_TRY(api_.waiting_call_in(context, "create a stream", [&] {
        int least = 0;
        int greatest = 0;
        api_.ctx_get_stream_priority_range(&least, &greatest);
        return api_.stream_create_with_priority(&stream, CU_STREAM_NON_BLOCKING, greatest);
      }));
    }
    const std::lock_guard lock(mutex_);
    return streams_.try_emplace(id, streams).first->second;
  }

  // The memory may be used in any stream once this one has passed the allocation.
  Result<std::byte*> allocate_in_stream(const Place& place, std::size_t size) {
    CUmemoryPool pool = gpu(place.device).pool;
    if (pool == nullptr)
      return Error(Errc::unsupported, "this GPU cannot allocate while a stream is held");
    FERRY_TRY(CudaStream stream, own_stream(place.context, OwnStream::to_host));
    CUdeviceptr address = 0;
    FERRY_TRY(api_.call_in(place.context, fmt::format("allocate {} bytes", size), [&] {
      const CUresult result = api_.mem_alloc_from_pool_async(&address, size, pool, stream);
      return result != CUDA_SUCCESS ? result : api_.stream_synchronize(stream);
    }));
    return std::bit_cast<std::byte*>(address);
  }

  // The pool is Ferry's own, because a shared one could make a stream wait for the application's.
  // The copies have the driver load the kernels that it uses for them.
  Result<void> prepare_for_holds(int device) {
    FERRY_TRY(ContextHandle context, primary_context(device));
    CUmemPoolProps properties{};
    properties.allocType = CU_MEM_ALLOCATION_TYPE_PINNED;
    properties.location = {CU_MEM_LOCATION_TYPE_DEVICE, device};
    CUmemoryPool pool = gpu(device).pool;
    if (pool == nullptr &&
        api_.waiting_call_in(context, "", [&] { return api_.mem_pool_create(&pool, &properties); }))
      gpu(device).pool = pool;
    const Place place{MemoryKind::device, device, context};
    FERRY_TRY(const Route way, route(place, place, 0));
    // It stays allocated, since a free would wait for the application's kernels.
    FERRY_TRY(std::byte * scratch, allocate(place, 1024));
    const std::array ranges{CopyRange{scratch, scratch + 256, 256},
                            CopyRange{scratch + 512, scratch + 769, 255}};
    FERRY_TRY(copy(way, std::span(ranges).first(1)));
    return copy(way, ranges);
  }

  const CudaApi api_;
  CopyLauncher launcher_{api_};
  std::deque<Gpu> gpus_;
  std::mutex mutex_;
  std::map<ContextId, Streams> streams_;
  std::set<std::pair<ContextId, ContextId>> peers_;  ///< The first has peer access to the second.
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

std::optional<int> first_gpu_in_use() noexcept {
  const int device = first_used_device;
  return device >= 0 ? std::optional(device) : std::nullopt;
}

// Never destroyed: buffers in static storage may need it.
Result<Driver*> load_driver() {
  static const auto* const outcome = new Result<Driver*>(start_cuda());
  return *outcome;
}

}  // namespace ferry::detail::gpu
