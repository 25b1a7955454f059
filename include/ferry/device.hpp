#pragma once

#include <cstdint>
#include <iosfwd>
#include <string>
#include <string_view>
#include <vector>

#include "ferry/duration.hpp"
#include "ferry/result.hpp"

// Devices and kinds of memory. Nothing here needs CUDA's headers.

// As CUDA's headers declare it, so that a `cudaStream_t` and a `CUstream` are both a `CudaStream`.
struct CUstream_st;  // NOLINT(readability-identifier-naming)

namespace ferry {

/// Null is the default stream, in the context of the buffer that it is used with.
using CudaStream = CUstream_st*;

namespace detail {
struct Access;
}

enum class MemoryKind : std::uint8_t {
  host,
  device,   ///< A GPU's own memory. It has no host view.
  pinned,   ///< Host memory that a GPU can reach.
  managed,  ///< CUDA's unified memory, which both can read and write.
};

/// Where memory lives. The default is the CPU.
class Device {
 public:
  Device() = default;

  /// Reads `cpu`, `CPU:0`, `/device:CPU:0`, `cuda`, `cuda:0`, `GPU:0` or `/device:GPU:0`, in any
  /// case. Any other name is `invalid_argument`, and a device that is not here is `not_found`.
  static Result<Device> named(std::string_view name);

  /// `host` or `device`.
  [[nodiscard]] MemoryKind kind() const noexcept { return kind_; }

  /// Counts from 0 within its kind.
  [[nodiscard]] int index() const noexcept { return index_; }

  /// "cpu" or "cuda:N".
  [[nodiscard]] std::string name() const;

  friend bool operator==(Device, Device) = default;

 private:
  friend detail::Access;
  Device(MemoryKind kind, int index) noexcept : kind_(kind), index_(index) {}

  MemoryKind kind_ = MemoryKind::host;
  int index_ = 0;
};

/// The devices whose memory Ferry can use, the CPU first.
std::vector<Device> devices();

/// The name of each GPU by its index, or why CUDA is unusable. Like `devices`, it loads the driver
/// and creates no context.
Result<std::vector<std::string>> gpu_names();

/// Dropped device, pinned and managed buffers are kept for reuse, up to 1 GiB for the process. This
/// sets that limit, and frees what is past it.
void set_gpu_pool_limit(std::size_t bytes);

/// Blocks until the owners of the GPU buffers that were dropped have been destroyed, apart from
/// those that a connected peer has open. Call it before destroying an allocator that they come
/// from.
Result<void> await_gpu_releases(Duration limit);

std::ostream& operator<<(std::ostream& out, Device device);

}  // namespace ferry
