#pragma once

#include "core/config/settings.hpp"
#include "ferry/description.hpp"
#include "transports/cuda/ipc/exports.hpp"
#include "transports/cuda/ipc/import_cache.hpp"
#include "transports/cuda/ipc/quarantine.hpp"
#include "transports/cuda/staged_copy.hpp"

namespace ferry::detail::gpu {

/// One connection's dealings with GPU memory, on its loop's thread: what it has exported, what it
/// has mapped, and its loader. Its two movers share it.
///
/// Freeing memory that a peer has mapped is undefined. So when the connection ends, each side shuts
/// its half of the socket only once it has nothing mapped, and keeps what it has exported until it
/// sees the other do so.
class Peer final : public std::enable_shared_from_this<Peer>, Immovable {
 public:
  /// A frame for the peer.
  struct Notice {
    enum class Kind : std::uint8_t { unmap, unmapped, forget };
    Kind kind;
    std::uint64_t word;
  };

  struct Exported {
    IpcDescriptor descriptor;
    std::shared_ptr<void> token = nullptr;  ///< The descriptor is valid only while this lives.
    std::string why_not = {};               ///< If the descriptor does not exist.
  };

  /// `socket` is the dialled one, and open until `end`.
  Peer(Copier& its_copier, Quarantine& quarantine, const Settings& settings, int socket,
       bool same_host, Wake its_wake, std::size_t its_lane);

  [[nodiscard]] Capabilities capabilities() const { return own_capabilities(same_host_ && ipc_); }

  /// The peer may keep a message's memory mapped afterwards, in its cache. It unmaps a region's
  /// before it forgets the key.
  Exported export_for_message(const Slice& memory, const Capabilities& importer);
  Exported export_for_region(const Slice& memory, const Capabilities& importer);

  /// The `size` bytes that `descriptor` names, for copies in the context of `user`.
  Result<Slice> import_for_message(const IpcDescriptor& descriptor, std::size_t size,
                                   const Place& user);
  /// The same for kernels too. A `forget` notice for `slot` follows once the slice has gone.
  Result<Slice> import_for_region(const IpcDescriptor& descriptor, std::size_t size,
                                  const Place& user, std::uint64_t slot);

  void on_unmap(std::uint64_t buffer_id);
  /// False if that was not asked for.
  [[nodiscard]] bool on_unmapped(std::uint64_t buffer_id) {
    return exports_->on_unmapped(buffer_id);
  }
  std::vector<Notice> take_notices() noexcept { return std::exchange(notices_, {}); }

  /// Counts bytes that went by `descriptor`, or were staged for `reason`.
  void count(const IpcDescriptor& descriptor, std::uint64_t size) noexcept;
  void count_staged(std::uint64_t size, std::string_view reason = {});
  [[nodiscard]] GpuTraffic traffic() const;

  /// Drives the loader, and gives the first failure.
  Result<void> advance();

  /// Before `end`: keeps `hold` until the peer has let go, and drops it on the loop's thread.
  void quarantine(std::shared_ptr<void> hold) { quarantined_.push_back(std::move(hold)); }
  void end();

  /// Empties the cache of the peer's allocations. Copies under way keep theirs mapped.
  void drop_mappings() noexcept { imports_.clear(); }

  Loader& loader() noexcept { return *loader_; }

  Copier& copier;
  const Wake wake;
  const std::size_t lane;  ///< For its copies between GPUs.

 private:
  class Lease;

  /// `add` exports the allocation, once it is known that the peer can open it.
  Exported export_memory(const Slice& memory, const Capabilities& importer,
                         const Function<Result<Exported>(const Allocation&)>& add);
  void fail(const Error& cause);
  Result<void> take_lease();
  Result<void> prepare_to_open(const IpcDescriptor& descriptor);
  /// When the result has been destroyed, on any thread, `call` runs on the loop's thread, unless
  /// the connection has ended by then.
  std::shared_ptr<void> when_released(std::function<void(Peer&)> call);
  void confirm_unmapping();

  Ref<Loop> loop_;
  Quarantine& quarantine_;
  int socket_;
  bool same_host_;
  bool ipc_;
  std::unique_ptr<Loader> loader_;  ///< Null once it has ended.
  std::shared_ptr<Lease> lease_;
  std::optional<Error> failure_;
  std::vector<Notice> notices_;
  std::vector<std::uint64_t> unmapping_;  ///< The buffer ids whose `unmapped` is not due yet.
  GpuTraffic traffic_;

  std::shared_ptr<Exports> exports_;
  ImportCache imports_;
  std::vector<std::shared_ptr<void>> quarantined_;
};

}  // namespace ferry::detail::gpu
