#pragma once

#include <list>

#include "ferry/duration.hpp"
#include "transports/cuda/ipc/ipc_descriptor.hpp"

namespace ferry::detail::gpu {

/// Maps a peer's allocation for the context of `user`. It is `refused` while a stream is held.
/// `until_closed` is dropped once the mapping has been closed.
Result<Slice> open_now(const IpcDescriptor& descriptor, const Place& user,
                       std::shared_ptr<void> until_closed);

/// The allocations of one peer that are open for its messages, and those that failed to open.
class ImportCache {
 public:
  explicit ImportCache(std::size_t capacity) noexcept : capacity_(capacity) {}

  /// Like `open_now`. One that is refused is opened when no stream is held any more, for next time.
  Result<Slice> get(const IpcDescriptor& descriptor, const Place& user,
                    const std::shared_ptr<void>& until_closed);

  /// These queue the closing with the reclaimer. Copies under way keep their allocation open.
  void remove(std::uint64_t buffer_id);
  void clear() noexcept { entries_.clear(); }

  [[nodiscard]] std::size_t open_count() const noexcept;

 private:
  struct Opening;

  struct Entry {
    std::uint64_t buffer_id;
    IpcHandle handle;
    ContextHandle context;
    std::shared_ptr<Opening> opening;
    Keep keep;
    TimePoint made_at;
  };

  void add(const IpcDescriptor& descriptor, const Place& user, std::shared_ptr<void> until_closed);

  std::size_t capacity_;
  std::list<Entry> entries_;  ///< The one used last is first.
};

}  // namespace ferry::detail::gpu
