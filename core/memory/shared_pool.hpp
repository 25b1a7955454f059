#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <optional>

#include "core/memory/shared_file.hpp"
#include "ferry/buffer.hpp"
#include "ferry/description.hpp"

// Buffers that change owner between processes. A pool is one shared file: a table with a word for
// each slot, then the slots. The word of a buffer's first slot says who has it:
//
//   0                  its pool's process
//   ticket << 32       the same, and it is on offer
//   the same + holder  the process with that number, which stores 0 when it drops the buffer
//
// An offer is taken or withdrawn by a compare-and-swap, so only one side wins and neither waits. A
// holder locks the file's byte of its number. The kernel keeps that lock for as long as any process
// has the mapping, so a missing lock proves that nobody can touch what the holder had.

namespace ferry::detail {

struct PoolOffer {
  FileId file;
  std::uint64_t offset;  ///< Of the payload, in the file.
  std::uint32_t slot;
  std::uint32_t ticket;
};

/// A worker's pool. Any thread. Its buffers keep it alive.
class SharedPool : public std::enable_shared_from_this<SharedPool> {
 public:
  /// Also the largest payload that a link carries whole.
  static constexpr std::size_t slot_size = std::size_t{64} << 10;

  /// It takes no descriptor and no memory until it is used.
  explicit SharedPool(std::uint64_t capacity) noexcept;

  /// Nothing if there is no room, or the system has no shared memory to give.
  std::optional<Buffer> allocate(std::size_t size);
  [[nodiscard]] PoolUse use();

  /// Nothing unless `payload` is in `storage`, and that is a pool's and has one owner.
  static std::optional<PoolOffer> offer(Storage& storage,
                                        std::span<const std::byte> payload) noexcept;
  /// False if the peer has taken it. Then the memory is no longer this side's to use.
  [[nodiscard]] static bool withdraw(Storage& storage) noexcept;

 private:
  class Place;
  struct Run {
    std::uint32_t first;
    std::uint32_t count;
  };

  Result<void> open();
  std::optional<Run> take_free(std::uint32_t count, std::uint32_t below);
  void give_back(Run run);
  void add_free(Run run);
  void collect();

  const std::uint32_t slots_;
  const pid_t process_;
  std::mutex mutex_;
  Fd file_;
  FileId id_;
  Mapping mapping_;
  std::map<std::uint32_t, std::uint32_t> free_;  ///< Counts by first slot.
  std::deque<Run> handed_over_;                  ///< The oldest first.
  std::uint32_t touched_ = 0;                    ///< No slot from here on has had pages.
  std::uint32_t in_use_ = 0;
  std::atomic<std::uint32_t> last_ticket_{0};
};

/// Another process's pool, mapped here. The buffers that were taken from it keep it alive.
class PeerPool : public std::enable_shared_from_this<PeerPool> {
 public:
  static Result<std::shared_ptr<PeerPool>> map(const Fd& file);
  explicit PeerPool(Mapping mapping) noexcept;

  /// Nothing if the offer was withdrawn, or makes no sense.
  std::optional<Buffer> take(const PoolOffer& offer, std::uint64_t size);

 private:
  class Held;

  Mapping mapping_;
  const pid_t process_;
};

}  // namespace ferry::detail
