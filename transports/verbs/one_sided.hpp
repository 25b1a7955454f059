#pragma once

#include <memory>

#include "ferry/detail/storage.hpp"
#include "ferry/memory_types.hpp"
#include "ferry/result.hpp"
#include "transports/descriptors.hpp"

namespace ferry::detail::verbs {

/// Memory that an adapter may use. Destroying it ends that, and it must go before the memory does.
class Registration : Immovable {
 public:
  virtual ~Registration() = default;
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

  /// For the peer: exactly this range, with these rights.
  virtual Result<std::unique_ptr<Registration>> register_for_peer(std::span<std::byte> memory,
                                                                  Rights rights) = 0;
  /// For this side's transfers. It stays with the storage, if there is one, for the next time.
  virtual Result<std::shared_ptr<Registration>> pin(const Slice& memory, bool written) = 0;

  /// These issue the first part of `local`, and return its size: 0 if the link is full. With no
  /// registration, the part is copied through the link's own memory.
  virtual std::size_t write(const Registration* pinned, std::span<const std::byte> local,
                            RemoteKey remote) noexcept = 0;
  virtual std::size_t read(const Registration* pinned, std::span<std::byte> local,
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

}  // namespace ferry::detail::verbs
