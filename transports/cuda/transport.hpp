#pragma once

#include "transports/cuda/peer.hpp"
#include "transports/transport.hpp"

namespace ferry::detail::gpu {

/// One worker's use of GPUs: its copies, each connection's cache of IPC mappings, and the
/// quarantine. It makes no links, and loads no driver before GPU memory is used.
class CudaTransport final : public Transport {
 public:
  static constexpr std::string_view name = "cuda";

  /// `settings` outlives it.
  CudaTransport(Loop& loop, const Settings& settings);

  [[nodiscard]] Copier& copier() noexcept { return copier_; }
  [[nodiscard]] DeviceCopier& mailbox_copier() noexcept { return mailbox_copier_; }

  /// For a connection's first use of GPU memory; see `Peer` for the arguments.
  std::shared_ptr<Peer> add_peer(int socket, bool same_host, Wake wake);

  /// Empties the caches, and refuses new copies unless the reason is the fault of one GPU, which
  /// must not stop those of another. The quarantine stays, since peers may still have that memory
  /// mapped.
  void stop(const Error& reason) noexcept override;
  Result<void> restart() override;
  void describe(TransportStatus& status) const override;

 private:
  const Settings& settings_;
  Copier copier_;
  MailboxCopier mailbox_copier_{copier_};
  Quarantine quarantine_;
  std::vector<std::weak_ptr<Peer>> peers_;
  std::size_t peers_added_ = 0;
  bool has_faulted_ = false;
};

}  // namespace ferry::detail::gpu
