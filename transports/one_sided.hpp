#pragma once

#include <memory>

#include "ferry/detail/storage.hpp"
#include "ferry/memory_types.hpp"
#include "ferry/result.hpp"
#include "transports/descriptors.hpp"

// What a link with an RDMA adapter offers to movers.

namespace ferry::detail {

/// Memory that this side's adapter may use. It must go before the memory does.
class MemoryRegistration : Immovable {
 public:
  virtual ~MemoryRegistration() = default;
};

/// Lets the peer of one link reach one range. Destroying it ends that, which can take a system call
/// unless `withdraw` has returned true. It must go before the memory does.
class PeerKey : Immovable {
 public:
  virtual ~PeerKey() = default;

  /// Ends the peer's access. If it returns false, call it again after the sink's `on_writable`.
  [[nodiscard]] virtual bool withdraw() noexcept = 0;

  RemoteKey key;
};

/// A link's reads, writes and atomics, which need nothing of the peer's threads. They take effect
/// in order with each other and with frames, and are counted as they are issued. The sink gets
/// `on_writable` when the count of those that have completed has grown. Once the link is closed,
/// none touches memory any more.
class OneSided {
 public:
  /// Below this, copying costs less than registering.
  static constexpr std::size_t smallest_registered = std::size_t{16} << 10;

  /// Managed memory moves between the host and the GPU, so it is never registered.
  static bool is_worth_registering(const Slice& memory, std::size_t size) noexcept {
    return size >= smallest_registered && memory.kind() != MemoryKind::managed;
  }

  // Each of these keys is for exactly `memory`, and works from this link's next frame on.

  /// For the peer to write a message to.
  virtual Result<std::unique_ptr<PeerKey>> open_target(const Slice& memory) = 0;
  /// For a part of `region`, under the region key `secret`.
  virtual Result<std::unique_ptr<PeerKey>> open_region(std::span<std::byte> memory,
                                                       const Slice& region, Rights rights,
                                                       const Nonce& secret) = 0;

  /// For this side's transfers. It stays with the memory, if that has a storage, for the next time.
  virtual Result<std::shared_ptr<MemoryRegistration>> pin(const Slice& memory, bool written) = 0;

  /// These issue the first part of `local`, and return its size: 0 if the link is full. With no
  /// registration, the part is copied through the link's own memory.
  virtual std::size_t write(const MemoryRegistration* pinned, std::span<const std::byte> local,
                            RemoteKey remote) noexcept = 0;
  virtual std::size_t read(const MemoryRegistration* pinned, std::span<std::byte> local,
                           RemoteKey remote) noexcept = 0;
  /// An add, or with `expected` a compare-and-swap. False if the link is full. `before` may be
  /// null.
  virtual bool update(RemoteKey remote, std::uint64_t operand, const std::uint64_t* expected,
                      std::uint64_t* before) noexcept = 0;

  [[nodiscard]] virtual std::uint64_t issued() const noexcept = 0;
  [[nodiscard]] virtual std::uint64_t completed() const noexcept = 0;

 protected:
  ~OneSided() = default;
};

}  // namespace ferry::detail
