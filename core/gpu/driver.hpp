#pragma once

#include <array>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "ferry/detail/list.hpp"
#include "ferry/device.hpp"

// What Ferry needs of a GPU's driver. Every call works from any thread, names its context, and
// leaves the caller's current context as it was.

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
  virtual Result<bool> passed() = 0;
  virtual Result<void> await() = 0;  ///< Blocks.
};

/// Ferry has one stream for each direction in each context. They never wait for the application's.
enum class CopyDirection : std::uint8_t { to_device, to_host };

using IpcHandle = std::array<std::byte, 64>;

/// What another process needs to map some memory by CUDA IPC.
struct Export {
  IpcHandle handle;
  std::uint64_t buffer_id;  ///< Of the allocation; never used twice in a process.
  std::uint64_t offset;
};

class Driver : Immovable {
 public:
  [[nodiscard]] virtual std::vector<std::string> names() const = 0;
  /// The device's primary context. It is created on first use, and kept until the process exits.
  virtual Result<ContextHandle> primary_context(int device) = 0;
  virtual Result<Place> locate(std::span<std::byte> bytes) = 0;

  virtual Result<std::byte*> allocate(const Place& place, std::size_t size) = 0;
  virtual void free(const Place& place, std::byte* memory) = 0;  ///< Can wait for the whole GPU.

  virtual Result<CudaStream> own_stream(ContextHandle context, CopyDirection direction) = 0;
  /// Queues a copy in `stream`. It blocks if either side is pageable host memory.
  virtual Result<void> copy(ContextHandle context, CudaStream stream, std::byte* to,
                            std::span<const std::byte> from) = 0;
  /// For this and `hold`, `context` matters only if `stream` is the default stream.
  virtual Result<std::unique_ptr<Event>> record_event(ContextHandle context, CudaStream stream) = 0;
  /// The stream's later work waits until `word`, in pinned memory, is not 0.
  virtual Result<void> hold(ContextHandle context, CudaStream stream,
                            const std::uint32_t* word) = 0;

  /// `unsupported` for memory that has no IPC handle.
  virtual Result<Export> export_memory(ContextHandle context, const std::byte* memory) = 0;
  /// Maps another process's allocation, and gives all of it.
  virtual Result<std::span<std::byte>> open(ContextHandle context, const IpcHandle& handle) = 0;
  virtual void close(ContextHandle context, std::byte* base) = 0;  ///< Can wait for the whole GPU.
  /// Lets kernels in the context of `from` access this process's memory in `to`.
  virtual Result<void> enable_peer_access(const Place& from, const Place& to) = 0;

 protected:
  ~Driver() = default;
};

/// Loads and initialises the driver, once. `unsupported` with the reason if there is no usable GPU.
Result<Driver*> load_driver();

/// For code that already holds GPU memory, so that the driver is known to be loaded.
inline Driver& driver() { return *load_driver().expect("use the GPU"); }

}  // namespace ferry::detail::gpu
