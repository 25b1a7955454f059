#pragma once

#include <array>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "core/os/fd.hpp"
#include "ferry/detail/function.hpp"
#include "ferry/detail/list.hpp"
#include "ferry/device.hpp"

// What Ferry needs of a GPU's driver. Every call works from any thread, names its context, leaves
// the caller's current context as it was, and does not disturb a graph capture. A call that
// "synchronises" needs a `Permit`; see holds.hpp.

namespace ferry::detail::gpu {

using ContextHandle = void*;

/// Where an allocation lives.
struct Place {
  MemoryKind kind = MemoryKind::device;
  int device = 0;
  ContextHandle context = nullptr;  ///< Null if there are no bytes.
  bool is_contextless = false;  ///< Stream-ordered or VMM memory, which peer access does not cover.
};

/// A CUDA event. It has passed once all work queued before it in its stream is done.
class Event : Immovable {
 public:
  virtual ~Event() = default;
  /// After an error, that work may still be under way.
  virtual Result<bool> passed() = 0;
  virtual Result<void> await() = 0;  ///< Blocks.
  /// Makes the later work of `stream` wait for it. See `Driver::record_event` for `context`.
  virtual Result<void> precede(ContextHandle context, CudaStream stream) = 0;
};

/// Ferry's own streams in each context. Only the one for allocators ever waits for the
/// application's work. Connections are spread over those for copies between GPUs.
enum class OwnStream : std::uint8_t { for_allocators, to_device, to_host, first_between_gpus };
inline constexpr std::size_t streams_between_gpus = 4;

struct CopyRange {
  std::byte* to;
  const std::byte* from;
  std::size_t size;
};

/// How copies between two places are made.
struct Route {
  friend bool operator==(const Route&, const Route&) = default;

  ContextHandle context = nullptr;
  CudaStream stream = nullptr;
  bool takes_batches = false;
  /// Set if `context` may not reach the source, so that the driver has to be told its context.
  ContextHandle source_context = nullptr;
};

/// What is shared with another process as a whole.
struct Allocation {
  enum class Kind : std::uint8_t {
    plain,   ///< From `cuMemAlloc`.
    pooled,  ///< From a stream-ordered pool.
    mapped,  ///< One or more VMM mappings in a row. An importer keeps their memory alive.
  };

  Kind kind;
  std::span<std::byte> bytes;
  std::uint64_t id;  ///< Never used for other memory in this process.
  bool is_exportable = true;
};

using IpcHandle = std::array<std::byte, 64>;

struct Export {
  IpcHandle handle;
  std::shared_ptr<void> files;  ///< The handle can be opened only while this lives.
};

/// What another process says of an allocation that it has exported.
struct ForeignAllocation {
  IpcHandle handle;
  bool is_plain;
  std::size_t size;  ///< 0 if it has not said.
};

struct Import {
  std::span<std::byte> bytes;
  bool is_contextless = false;
  Function<void()> close;  ///< Synchronises.
};

/// Device memory as a dma-buf.
struct DmaBuf {
  Fd file;  ///< Empty if the driver has none for this memory.
  std::uint64_t offset = 0;
};

class Driver : Immovable {
 public:
  [[nodiscard]] virtual std::vector<std::string> names() const = 0;
  /// Such as "0000:3b:00.0".
  [[nodiscard]] virtual std::string pci_address(int device) const = 0;
  /// 24 bits that name the GPU in every process of the host. Never 0.
  [[nodiscard]] virtual std::uint32_t fingerprint(int device) const = 0;
  /// Whether `device`'s atomics on that GPU's memory are atomic among all GPUs.
  [[nodiscard]] virtual bool has_native_atomics(int device, std::uint32_t fingerprint) const = 0;

  /// The device's primary context. It is created on first use, and kept until the process exits.
  virtual Result<ContextHandle> primary_context(int device) = 0;
  virtual Result<Place> locate(std::span<std::byte> bytes) = 0;

  /// Synchronises, unless the place is contextless, which needs `prepare_for_holds`.
  virtual Result<std::byte*> allocate(const Place& place, std::size_t size) = 0;
  virtual void free(const Place& place, std::byte* memory) = 0;  ///< Synchronises.
  /// Waits for all work that is queued in the context. Synchronises.
  virtual void await_context(ContextHandle context) = 0;

  virtual Result<CudaStream> own_stream(ContextHandle context, OwnStream which) = 0;
  /// A place of kind `host` is pageable memory. `lane` is any number.
  virtual Result<Route> route(const Place& to, const Place& from, std::size_t lane) = 0;
  /// Queues copies. They have no order if the route takes batches. It blocks for pageable memory.
  virtual Result<void> copy(const Route& route, std::span<const CopyRange> ranges) = 0;
  /// Blocks until the route's stream is idle.
  virtual Result<void> finish(const Route& route) = 0;

  /// For this and `hold`, `context` matters only if `stream` is the default stream.
  virtual Result<std::unique_ptr<Event>> record_event(ContextHandle context, CudaStream stream) = 0;
  /// The stream's later work waits until `word`, in pinned memory, has counted up to `value`.
  virtual Result<void> hold(ContextHandle context, CudaStream stream, const std::uint32_t* word,
                            std::uint32_t value) = 0;
  /// Makes all that copies would make on first use, for every GPU that is in use. Synchronises.
  virtual void prepare_for_holds() = 0;

  /// The allocation that `bytes` lie in, which are device memory.
  virtual Result<Allocation> allocation_of(const Place& place, std::span<std::byte> bytes) = 0;
  /// False once its owner has freed it.
  virtual bool exists(const Allocation& allocation) = 0;
  virtual Result<Export> export_allocation(ContextHandle context, const Allocation& allocation) = 0;
  /// Maps another process's allocation for the context of `user`. Synchronises.
  virtual Result<Import> open(const Place& user, const ForeignAllocation& allocation) = 0;
  /// Lets kernels in the context of `from` access this process's memory in `to`.
  virtual Result<void> enable_peer_access(const Place& from, const Place& to) = 0;

  /// Before device memory is registered with an RDMA adapter. `unsupported` if kernels could not
  /// be made to see the adapter's writes.
  virtual Result<DmaBuf> prepare_for_rdma(const Place& place, std::span<std::byte> bytes) = 0;
  /// Makes the adapters' finished writes visible to kernels that are already queued.
  virtual void flush_remote_writes() = 0;

 protected:
  ~Driver() = default;
};

/// Loads and initialises the driver, once. `unsupported` with the reason if there is no usable GPU.
Result<Driver*> load_driver();

/// The first GPU whose context Ferry has used, if any. It loads nothing.
std::optional<int> first_gpu_in_use() noexcept;

/// For code that already holds GPU memory, so that the driver is known to be loaded.
inline Driver& driver() { return *load_driver().expect("use the GPU"); }

}  // namespace ferry::detail::gpu
