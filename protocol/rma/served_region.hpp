#pragma once

#include <map>
#include <memory>
#include <vector>

#include "protocol/rma/memory_frames.hpp"
#include "transports/peer_presence.hpp"

// The memory that a worker lets its peers reach. All of this is for that worker's thread.

namespace ferry::detail {

class OpenKey;

/// A region, as its peers' sessions see it.
class ServedRegion : Immovable {
 public:
  // These four only signal.

  /// This worker has written `range` for a peer.
  virtual void on_written(Part range) noexcept = 0;

  /// A peer that reaches the memory by itself has written somewhere, or is about to.
  virtual void on_written_directly() noexcept = 0;

  /// The connection of a peer that has the memory mapped under `key` has ended without its word
  /// that it has stopped. It may be in the middle of an access until it has left.
  virtual void on_peer_lost(const Nonce& key, std::shared_ptr<PeerPresence> peer) = 0;

  /// The grant of `key` has been destroyed.
  virtual void on_key_released(const Nonce& key) noexcept = 0;

  [[nodiscard]] bool has_file() const noexcept { return file_.inode != 0; }

  /// Gives `opened` a permit and the region's file, if a permit is left.
  void lend_permit(Opened& opened) {
    if (free_permits_.empty()) {
      if (permits_used_ == board_->permits.size()) return;
      free_permits_.push_back(permits_used_++);
    }
    opened.file = file_;
    opened.permit = free_permits_.back();
    opened.ticket = last_ticket_ = std::max(last_ticket_ + 1, 1U);
    free_permits_.pop_back();
    board_->permits[opened.permit].store(opened.ticket);
  }

  /// The holder starts no access after this. The permit is for others once it is returned.
  void cancel_permit(std::uint16_t permit) noexcept { board_->permits[permit].store(0); }
  void return_permit(std::uint16_t permit) {
    cancel_permit(permit);
    free_permits_.push_back(permit);
  }

  /// The part `range` of the memory with its storage, if that is `via_gpu`; otherwise empty.
  [[nodiscard]] Slice device_memory(std::span<std::byte> range) const noexcept {
    return device_storage_ ? Slice(device_storage_, range) : Slice();
  }
  [[nodiscard]] bool is_on_device() const noexcept { return static_cast<bool>(device_storage_); }

  const std::span<std::byte> memory;
  /// Lives while an atomic has a word of GPU memory out on the host.
  std::weak_ptr<void> word_lock;

 protected:
  ServedRegion(std::span<std::byte> bytes, RegionControlBlock* board, const FileId& file) noexcept
      : memory(bytes), board_(board), file_(file) {}
  ~ServedRegion() = default;

  Ref<Storage> device_storage_;

 private:
  RegionControlBlock* board_;
  FileId file_;
  std::vector<std::uint16_t> free_permits_;
  std::uint16_t permits_used_ = 0;
  std::uint32_t last_ticket_ = 0;
};

/// What one key allows. Whatever could still touch the memory under it shares this, except a peer
/// that was reported to `ServedRegion::on_peer_lost`.
struct IssuedKey : Immovable {
  ~IssuedKey() { region->on_key_released(key); }

  Nonce key{};
  std::shared_ptr<ServedRegion> region;
  std::span<std::byte> memory;
  Rights rights{};
  List<OpenKey> open_keys;
};

/// The keys in force, by their secret.
using Keyring = std::map<Nonce, std::shared_ptr<IssuedKey>>;

}  // namespace ferry::detail
