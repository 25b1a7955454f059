#include "transports/cuda/mover.hpp"

#include "transports/cuda/staging_mover.hpp"

// CUDA IPC: one side maps the other's GPU memory, and the GPU copies once. Within one process a
// token stands in for the IPC handle.

namespace ferry::detail::gpu {
namespace {

/// Below this, opening a handle costs more than the second copy that it would save.
constexpr std::size_t smallest_exported = std::size_t{16} << 10;

/// A piece that the receiver has been offered. The sender only waits for its answer.
class IpcSend final : public PieceSend {
 public:
  IpcSend(Peer& peer, Peer::Exported exported, std::size_t size) noexcept
      : peer_(peer), exported_(std::move(exported)), size_(size) {}

  Result<Step> advance(std::size_t& /*allowance*/) noexcept override { return step_; }
  [[nodiscard]] bool has_begun() const noexcept override { return true; }

  bool on_copied(bool success) noexcept override {
    if (step_ != Step::pending) return false;
    step_ = success ? Step::done : Step::declined;
    if (success) {
      peer_.count(exported_.descriptor, size_);
    } else {
      peer_.count_staged(0, "the peer cannot open the memory");
    }
    exported_ = {};
    return true;
  }

 private:
  Peer& peer_;
  Peer::Exported exported_;
  std::size_t size_;
  Step step_ = Step::pending;
};

class IpcPull final : public Pull {
 public:
  explicit IpcPull(Copy copy) noexcept : copy_(std::move(copy)) {}

  Result<Step> advance(std::size_t& /*allowance*/) noexcept override {
    return step_of(copy_.poll());
  }
  [[nodiscard]] bool can_stop() const noexcept override { return false; }

 private:
  Copy copy_;
};

class IpcExport final : public MemoryExport {
 public:
  IpcExport(Peer& peer, std::unique_ptr<Token> token) noexcept
      : peer_(peer), token_(std::move(token)) {}

  [[nodiscard]] bool relies_on_nudges() const noexcept override { return false; }
  void on_connection_ended(const std::shared_ptr<void>& owner) noexcept override {
    peer_.quarantine(owner);
  }

 private:
  Peer& peer_;
  std::unique_ptr<Token> token_;
};

class IpcMover final : public Mover {
 public:
  explicit IpcMover(std::shared_ptr<Peer> peer) noexcept
      : Mover({.name = "CUDA IPC",
               .priority = 30,
               .carries = Carries::device_memory,
               .follows_range_lists = true}),
        peer_(std::move(peer)) {}

  // It is the source that is exported, so the sender is only told what this side can open.
  std::unique_ptr<MemoryExport> export_target(std::uint64_t /*message*/, const Slice& /*target*/,
                                              TargetDescriptor& descriptor) noexcept override {
    descriptor.capabilities = peer_->capabilities();
    return nullptr;
  }

  std::unique_ptr<PieceSend> send_piece(PieceOrder& order) noexcept override {
    const auto& receiver = order.target.capabilities;
    const std::size_t size = order.memory.bytes.size();
    if (receiver && !is_this_process(*receiver) && size < smallest_exported) {
      order.why_declined = "the payload is below 16 KiB";
      return nullptr;
    }
    auto exported =
        receiver ? peer_->export_for_message(order.memory, *receiver) : Peer::Exported();
    if (!exported.descriptor.exists()) {
      order.why_declined = exported.descriptor.obstacle();
      return nullptr;
    }
    host().send_control(FrameKind::offer_piece, order.message,
                        bytes_of(PieceOffer{size, exported.descriptor}));
    return std::make_unique<IpcSend>(*peer_, std::move(exported), size);
  }

  std::unique_ptr<Pull> pull_piece(const PieceOffer& offer, const Slice& target,
                                   std::size_t offset) noexcept override {
    auto source = peer_->import_for_message(offer.ipc, offer.size, place_of(target));
    if (!source) {
      peer_->count_staged(0, source.error().message());
      return nullptr;
    }
    peer_->count(offer.ipc, offer.size);
    return std::make_unique<IpcPull>(peer_->copier.start(
        {target, std::move(*source), {{offset, 0, offer.size}}, {}}, peer_->wake));
  }

  std::unique_ptr<MemoryExport> export_region(const ExportOrder& order,
                                              Opened& terms) noexcept override {
    auto exported = peer_->export_for_region(order.memory, order.request.capabilities);
    terms.ipc = exported.descriptor;
    if (!terms.ipc.exists()) return nullptr;
    return std::make_unique<IpcExport>(*peer_, std::move(exported.token));
  }

  std::unique_ptr<DirectAccess> access(AccessOrder& order) noexcept override {
    const auto remote = map_region(*peer_, order.region, place_of(order.memory));
    if (!remote) {
      order.why_declined = remote.error().message();
      return nullptr;
    }
    peer_->count(order.region.terms.ipc, size_of(order.ranges));
    return make_copy_access(*peer_, order, *remote);
  }

  void advance() noexcept override {
    constexpr std::array kinds{FrameKind::unmap, FrameKind::unmapped, FrameKind::forget};
    for (const auto& [kind, word] : peer_->take_notices())
      host().send_control(kinds.at(static_cast<std::size_t>(kind)), word, {});
  }

  Heard on_frame(const FrameHead& head, Part /*body*/) noexcept override {
    switch (static_cast<FrameKind>(head.kind)) {
      case FrameKind::unmap: peer_->on_unmap(head.word); return Heard::accepted;
      case FrameKind::unmapped:
        return peer_->on_unmapped(head.word) ? Heard::accepted : Heard::malformed;
      default: return Heard::not_mine;
    }
  }

  void end() noexcept override { peer_->end(); }
  void describe(EndpointInfo& info) const override { info.gpu = peer_->traffic(); }

 private:
  std::shared_ptr<Peer> peer_;
};

}  // namespace

MoverList make_movers(const std::shared_ptr<Peer>& peer) {
  return {std::make_shared<IpcMover>(peer), make_staging_mover(peer)};
}

Result<Slice> map_region(Peer& peer, ImportedRegion& region, const Place& user) {
  const IpcDescriptor& descriptor = region.terms.ipc;
  if (!descriptor.exists()) return Error(Errc::unsupported, std::string(descriptor.obstacle()));
  if (region.device_memory) return *region.device_memory;
  return region.device_memory.emplace(
      peer.import_for_region(descriptor, region.extent(), user, region.slot));
}

}  // namespace ferry::detail::gpu
