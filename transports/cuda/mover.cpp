#include "transports/cuda/mover.hpp"

#include "transports/cuda/staging_mover.hpp"

// CUDA IPC: one side maps the other's GPU memory, and the GPU copies once. Within one process a
// token stands in for the IPC handle.

namespace ferry::detail::gpu {
namespace {

/// Below this, opening a handle costs more than the second copy that it would save.
constexpr std::size_t smallest_exported = std::size_t{16} << 10;

/// Pieces that the receiver has been offered. The sender only waits for its answer.
class IpcSend final : public PieceSend {
 public:
  explicit IpcSend(Peer& peer) noexcept : peer_(peer) {}

  void add(std::size_t size, Peer::Exported exported) {
    offers_.push_back({size, exported.descriptor});
    tokens_.push_back(std::move(exported.token));
  }
  [[nodiscard]] std::span<const PieceOffer> offers() const noexcept { return offers_; }

  Result<Step> advance(std::size_t& /*allowance*/) noexcept override { return step_; }
  [[nodiscard]] bool has_begun() const noexcept override { return true; }
  [[nodiscard]] std::size_t later_pieces() const noexcept override { return offers_.size() - 1; }

  bool on_copied(bool success) noexcept override {
    if (step_ != Step::pending) return false;
    step_ = success ? Step::done : Step::declined;
    for (const PieceOffer& offer : offers_) {
      if (success && offer.ipc.exists()) peer_.count(offer.ipc, offer.size);
    }
    if (!success) peer_.count_staged(0, "the peer cannot open the memory");
    tokens_.clear();
    return true;
  }

 private:
  Peer& peer_;
  std::vector<PieceOffer> offers_;
  std::vector<std::shared_ptr<void>> tokens_;
  Step step_ = Step::pending;
};

class IpcPull final : public Pull {
 public:
  explicit IpcPull(std::vector<Copy> copies) noexcept : copies_(std::move(copies)) {}

  Result<Step> advance(std::size_t& /*allowance*/) noexcept override {
    for (; !copies_.empty(); copies_.pop_back()) {
      FERRY_TRY(const bool done, copies_.back().poll());
      if (!done) return Step::pending;
    }
    return Step::done;
  }
  [[nodiscard]] bool can_stop() const noexcept override { return false; }

 private:
  std::vector<Copy> copies_;
};

class IpcExport final : public MemoryExport {
 public:
  IpcExport(Peer& peer, std::shared_ptr<void> token) noexcept
      : peer_(peer), token_(std::move(token)) {}

  [[nodiscard]] bool relies_on_nudges() const noexcept override { return false; }
  void on_connection_ended(const std::shared_ptr<void>& owner) noexcept override {
    peer_.quarantine(owner);
  }

 private:
  Peer& peer_;
  std::shared_ptr<void> token_;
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
    if (!order.target.capabilities) {
      order.why_declined = IpcDescriptor().obstacle();
      return nullptr;
    }
    const Capabilities& receiver = *order.target.capabilities;
    const bool takes_several =
        is_this_process(receiver) || (receiver.opens_handles & Capabilities::several_pieces) != 0;
    const auto following = order.following.first(
        takes_several ? std::min(order.following.size(), PieceOffer::most_in_frame - 1) : 0);
    std::size_t size = order.memory.bytes.size();
    for (const Slice& piece : following) size += piece.bytes.size();
    if (!is_this_process(receiver) && size < smallest_exported) {
      order.why_declined = "the payload is below 16 KiB";
      return nullptr;
    }
    auto first = peer_->export_for_message(order.memory, receiver);
    if (!first.descriptor.exists()) {
      order.why_declined = std::move(first.why_not);
      return nullptr;
    }
    auto send = std::make_unique<IpcSend>(*peer_);
    send->add(order.memory.bytes.size(), std::move(first));
    for (const Slice& piece : following) {
      auto exported = peer_->export_for_message(piece, receiver);
      if (!exported.descriptor.exists() && piece.bytes.data() != padding_bytes.data()) break;
      send->add(piece.bytes.size(), std::move(exported));
    }
    host().send_control(FrameKind::offer_piece, order.message, std::as_bytes(send->offers()));
    return send;
  }

  std::unique_ptr<Pull> pull_piece(std::span<const PieceOffer> offers, const Slice& target,
                                   std::size_t offset) noexcept override {
    std::vector<CopyOrder> orders;
    std::optional<Error> failure;
    // All are tried, so that those which a held stream keeps closed are open the next time.
    for (const PieceOffer& offer : offers) {
      const Run run{std::exchange(offset, offset + offer.size), 0, offer.size};
      if (&offer != offers.data() && offer.ipc.kind == IpcDescriptor::Kind::host_memory) continue;
      auto source = peer_->import_for_message(offer.ipc, offer.size, place_of(target));
      if (source) orders.push_back({target, std::move(*source), {run}, {}, peer_->lane});
      if (!source) failure = source.error();
    }
    if (failure) {
      peer_->count_staged(0, failure->message());
      return nullptr;
    }
    std::vector<Copy> copies;
    for (CopyOrder& order : orders) {
      peer_->count(offers.front().ipc, order.from.bytes.size());
      copies.push_back(peer_->copier.start(std::move(order), peer_->wake));
    }
    return std::make_unique<IpcPull>(std::move(copies));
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
  auto mapping = peer.import_for_region(descriptor, region.extent(), user, region.slot);
  // A refusal lasts only while a stream is held.
  if (mapping || mapping.error().code() != Errc::refused) region.device_memory = mapping;
  return mapping;
}

}  // namespace ferry::detail::gpu
