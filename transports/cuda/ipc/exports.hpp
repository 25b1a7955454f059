#pragma once

#include <map>

#include "core/config/settings.hpp"
#include "core/runtime/loop.hpp"
#include "transports/cuda/ipc/ipc_descriptor.hpp"

namespace ferry::detail::gpu {

/// The allocations that one peer may have open for messages, on its connection's thread.
///
/// Freeing an allocation that a peer has open is undefined. So the owner of the last buffer in it
/// is kept until the peer has answered an `unmap`. That is put off for a second if the buffer was a
/// small part of the allocation, as a framework's are, because more of them will follow.
///
/// VMM memory may be freed while it is open, and `cuda_ipc_early_release` says the same of all
/// memory. Such an allocation keeps no owner, and is unmapped once it is seen to have gone.
class Exports final : public Exporter, public std::enable_shared_from_this<Exports>, Timer {
 public:
  /// `ask_to_unmap` gets an allocation's id. `settings` outlives the call of `end`.
  Exports(Loop& loop, const Settings& settings, Function<void(std::uint64_t)> ask_to_unmap) noexcept
      : loop_(loop), settings_(settings), ask_to_unmap_(std::move(ask_to_unmap)) {}

  Result<IpcDescriptor> add(const Slice& memory, const Allocation& allocation);

  /// False if that was not asked for.
  [[nodiscard]] bool on_unmapped(std::uint64_t id);

  /// Returns what must be kept until the peer has unmapped everything.
  std::vector<std::shared_ptr<void>> end();

 private:
  struct Entry {
    Allocation allocation;
    Export exported;
    bool keeps_owner;
    std::size_t blocks = 0;  ///< That live in it, and have been sent.
    Keep last_owner = nullptr;
    std::shared_ptr<void> expected_cleanup = nullptr;
    TimePoint last_used = {};
  };

  struct SentBlock {
    Keep keep;
    std::uint64_t allocation;
    bool lingers;
  };

  void on_block_released(std::uint64_t block) override;
  void release(std::uint64_t block, std::shared_ptr<void> expected_cleanup);
  void recall(std::uint64_t id);
  void evict_unowned();
  void sweep_within(Nanoseconds delay);
  void expire() noexcept override;

  Ref<Loop> loop_;
  const Settings& settings_;
  Function<void(std::uint64_t)> ask_to_unmap_;
  std::map<std::uint64_t, Entry> entries_;        ///< By the allocation's id.
  std::map<std::uint64_t, SentBlock> blocks_;     ///< By serial number.
  std::multimap<std::uint64_t, Entry> recalled_;  ///< By id, until `on_unmapped`.
  TimePoint next_sweep_ = TimePoint::max();
};

}  // namespace ferry::detail::gpu
