#pragma once

#include <map>
#include <memory>
#include <vector>

#include "actors/protocol/memory_frames.hpp"
#include "ferry/detail/function.hpp"

// The memory that a worker lets its peers reach. All of this is for that worker's thread.

namespace ferry::detail {

class Opening;

/// A region, as its peers' sessions see it.
class Exposure : Immovable {
 public:
  /// A peer has written. It only signals.
  virtual void on_written() noexcept = 0;

  /// Gives `opened` a permit and the file, if the region has a file and a permit is left.
  void lend_permit(Opened& opened) {
    if (file_.inode == 0) return;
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
  [[nodiscard]] Slice on_gpu(std::span<std::byte> range) const noexcept {
    return gpu_storage_ ? Slice(gpu_storage_, range) : Slice();
  }
  [[nodiscard]] bool via_gpu() const noexcept { return static_cast<bool>(gpu_storage_); }

  const std::span<std::byte> memory;
  /// Lives while an atomic has a word of GPU memory out on the host.
  std::weak_ptr<void> word_lock;

  /// A peer that had it mapped went without letting go, and may still be in the middle of a write.
  bool quarantined = false;

 protected:
  Exposure(std::span<std::byte> bytes, RegionBoard* board, const FileId& file) noexcept
      : memory(bytes), board_(board), file_(file) {}
  ~Exposure() = default;

  Ref<Storage> gpu_storage_;

 private:
  RegionBoard* board_;
  FileId file_;
  std::vector<std::uint16_t> free_permits_;
  std::uint16_t permits_used_ = 0;
  std::uint32_t last_ticket_ = 0;
};

/// What one key allows. Whatever could still touch the memory under it shares this, so its
/// destruction is the end of a revocation.
struct Grant : Immovable {
  ~Grant() {
    if (on_unused) on_unused();
  }

  std::shared_ptr<Exposure> region;
  std::span<std::byte> memory;
  Rights rights{};
  List<Opening> openings;
  Function<void()> on_unused;  ///< It only signals.
};

/// The keys in force, by their secret.
using Keyring = std::map<Nonce, std::shared_ptr<Grant>>;

}  // namespace ferry::detail
