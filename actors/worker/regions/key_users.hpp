#pragma once

#include <map>
#include <memory>
#include <set>
#include <vector>

#include "core/os/random.hpp"
#include "core/runtime/loop.hpp"
#include "core/runtime/pending.hpp"
#include "transports/peer_presence.hpp"

// Deciding when the memory behind a revoked key is safe to reuse.

namespace ferry::detail {

/// A call of `Region::revoke`. A failure means that a peer may still access the key's range.
class Revocation final : public Pending<void>, public Stoppable {
 public:
  explicit Revocation(Executor& executor) noexcept : Pending(executor, "the revocation") {}

  void end(const Result<void>& outcome) noexcept;

 private:
  [[nodiscard]] std::string waits_for() const override {
    return "peers to let go of a revoked key";
  }
  void fail(const Error& cause) noexcept;
  void on_cancel() noexcept override { fail(cancel_error("the wait for peers to let go")); }
  // Keep waiting even if the future is dropped, so that the key is forgotten once it is unused.
  void on_abandon() noexcept override {}
  void on_executor_close() noexcept override { fail(worker_stopped_error()); }
};

/// Tracks, for each key of a region, who can still touch the key's memory: the `IssuedKey` itself,
/// and any peer that had the memory mapped when its connection was lost. Calls are for the worker's
/// thread.
class KeyUsers final : Timer {
 public:
  explicit KeyUsers(Loop& loop) noexcept : loop_(loop) {}

  /// Revocations that still wait for a lost peer succeed, because the region is gone and only that
  /// peer still has its pages.
  ~KeyUsers() override;

  /// A key is known from `add` until a revocation of it has succeeded.
  void add(const Nonce& key) { keys_[key].users = 1; }
  [[nodiscard]] bool knows(const Nonce& key) const noexcept { return keys_.contains(key); }
  [[nodiscard]] std::vector<Nonce> keys() const;

  void on_key_released(const Nonce& key) noexcept { release(key); }
  void on_peer_lost(const Nonce& key, std::shared_ptr<PeerPresence> peer);

  /// Ends `revocation` once `key` has no user. The key must be known.
  void await_unused(const Nonce& key, Revocation& revocation);

  /// Whether a lost peer may still write the memory.
  [[nodiscard]] bool has_lost_peers() noexcept;

 private:
  struct Key {
    std::size_t users = 0;
    List<Revocation, Pending<void>> revocations;
  };

  void release(const Nonce& key) noexcept;
  void forget_peers_that_left() noexcept;
  void expire() noexcept override;

  Loop& loop_;
  std::map<Nonce, Key> keys_;
  std::map<std::shared_ptr<PeerPresence>, std::set<Nonce>> lost_peers_;
  Nanoseconds pause_{};
};

}  // namespace ferry::detail
