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
//   0                  the pool's own process
//   ticket << 32       the pool's own process, which has offered it to a peer
//   the same + holder  the peer whose process id is `holder`; it stores 0 when it drops the buffer
//
// An offer is taken or withdrawn by a compare-and-swap, so only one side wins and neither waits. To
// show that it is alive, a holder locks the byte of the file whose offset is its process id. The
// kernel keeps that lock for as long as any process has the holder's mapping, so a missing lock
// proves that nobody can touch the holder's buffers.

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
  /// This is also the largest payload that a link sends eagerly.
  static constexpr std::size_t slot_size = std::size_t{64} << 10;

  /// It takes no descriptor and no memory until it is used.
  explicit SharedPool(std::uint64_t capacity) noexcept;
  SharedPool(const SharedPool&) = delete;
  SharedPool& operator=(const SharedPool&) = delete;
  ~SharedPool();

  /// Nothing if there is no room, or the system has no shared memory to give.
  std::optional<Buffer> allocate(std::size_t size);
  [[nodiscard]] PoolUse use();

  /// Offers a payload to a peer. Gives nothing unless `storage` is a pool buffer with one owner,
  /// and contains `payload`.
  static std::optional<PoolOffer> offer(Storage& storage,
                                        std::span<const std::byte> payload) noexcept;
  /// Takes an offer back. False if the peer was first, in which case the memory is now the peer's.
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
  /// The free runs: number of slots, by first slot.
  std::map<std::uint32_t, std::uint32_t> free_;
  std::deque<Run> handed_over_;  ///< The oldest first.
  /// Slots from this one on have never been used, so they have no pages yet.
  std::uint32_t touched_ = 0;
  std::uint32_t in_use_ = 0;
  std::atomic<std::uint32_t> last_ticket_{0};
};

/// Another process's pool, mapped here. The buffers that were taken from it keep it alive.
class PeerPool : public std::enable_shared_from_this<PeerPool> {
 public:
  static Result<std::shared_ptr<PeerPool>> map(const Fd& file);
  explicit PeerPool(Mapping mapping) noexcept;

  /// Takes over an offered buffer. Gives nothing if the offer was withdrawn or is out of range.
  std::optional<Buffer> take(const PoolOffer& offer, std::uint64_t size);

 private:
  class Held;

  Mapping mapping_;
  const pid_t process_;
};

}  // namespace ferry::detail
