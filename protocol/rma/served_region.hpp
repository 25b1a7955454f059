#pragma once

#include <map>
#include <memory>

#include "protocol/rma/memory_frames.hpp"
#include "transports/peer_presence.hpp"

// The memory that a worker lets its peers access. All of this is for that worker's thread.

namespace ferry::detail {

class OpenKey;

/// A region, as its peers' sessions see it.
class ServedRegion : Immovable {
 public:
  // None of these four may call a session.

  /// This worker has written `range` for a peer.
  virtual void on_written(Part range) noexcept = 0;

  /// A peer that uses the memory by itself has written somewhere, or is about to.
  virtual void on_written_directly() noexcept = 0;

  /// The connection of a peer that loads and stores under `key` has ended before that peer said
  /// that it had stopped. It may be in the middle of an access until it has left.
  virtual void on_peer_lost(const Nonce& key, std::shared_ptr<PeerPresence> peer) = 0;

  /// The `IssuedKey` of `key` has been destroyed.
  virtual void on_key_released(const Nonce& key) noexcept = 0;

  /// The part `range` of the memory with its storage, if that is device memory; otherwise empty.
  [[nodiscard]] Slice device_memory(std::span<std::byte> range) const noexcept {
    return device_storage_ ? Slice(device_storage_, range) : Slice();
  }
  [[nodiscard]] virtual Slice with_storage() const noexcept { return device_memory(memory); }
  [[nodiscard]] bool is_on_device() const noexcept { return static_cast<bool>(device_storage_); }

  const std::span<std::byte> memory;
  PermitTable permits;
  /// Held by the atomic, if any, that has copied a word of device memory to the host.
  std::weak_ptr<void> word_lock;

 protected:
  ServedRegion(std::span<std::byte> bytes, RegionControlBlock* control, const FileId& file) noexcept
      : memory(bytes), permits(control, file) {}
  ~ServedRegion() = default;

  Ref<Storage> device_storage_;
};

/// What one key allows. Whatever could still touch the memory under it shares this, except a peer
/// that was reported to `ServedRegion::on_peer_lost`.
struct IssuedKey : Immovable {
  ~IssuedKey() { region->on_key_released(key); }

  /// The size that a peer sees.
  [[nodiscard]] std::size_t size() const noexcept {
    return ranges.empty() ? memory.size() : ranges.size();
  }

  /// The memory at which `part` of the key starts, up to the end of that range.
  [[nodiscard]] std::span<std::byte> first_piece(ByteRange part) const noexcept {
    const ByteRange piece = ranges.first_piece(part);
    return memory.subspan(piece.offset, piece.size);
  }

  Nonce key{};
  std::shared_ptr<ServedRegion> region;
  std::span<std::byte> memory;  ///< The extent of `ranges`, if there are any.
  RangeList ranges;
  Rights rights{};
  List<OpenKey> open_keys;
};

/// The keys in force, by their secret.
using Keyring = std::map<Nonce, std::shared_ptr<IssuedKey>>;

}  // namespace ferry::detail
