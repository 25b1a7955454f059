#pragma once

#include "core/gpu/storage.hpp"
#include "transports/descriptors.hpp"

// What this process puts in the descriptors that let a peer use its GPU memory.

namespace ferry::detail::gpu {

/// `opens_handles`: the peer is on this host, and IPC is switched on here.
Capabilities own_capabilities(bool opens_handles);
[[nodiscard]] bool is_this_process(const Capabilities& peer);

/// The allocation of `memory`, or why it must not be exported to that importer.
Result<Allocation> exportable_allocation(const Slice& memory, const Capabilities& importer);
IpcDescriptor describe_export(const Slice& memory, const Allocation& allocation,
                              const Export& exported);

/// That of the GPU which has the memory, or 0 if its owner has not said.
std::uint32_t fingerprint_in(const IpcDescriptor& descriptor) noexcept;

/// Names GPU memory for a peer in the same process, for as long as it lives. Any thread.
class Token : Immovable {
 public:
  /// Makes `descriptor` name `memory`.
  static Result<std::unique_ptr<Token>> issue(const Slice& memory, IpcDescriptor& descriptor);
  static Result<Slice> redeem(const IpcDescriptor& descriptor);

  explicit Token(const Nonce& secret) noexcept : secret_(secret) {}
  ~Token();

 private:
  Nonce secret_;
};

}  // namespace ferry::detail::gpu
