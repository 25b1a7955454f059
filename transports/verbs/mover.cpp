#include "transports/verbs/mover.hpp"

#include "core/memory/buffer.hpp"

namespace ferry::detail::verbs {
namespace {

using Verb = AccessOrder::Verb;

bool adapter_can_apply(const Atomic& atomic, const ImportedRegion& region) noexcept {
  return atomic.width == sizeof(std::uint64_t) && region.terms.key.takes_atomics != 0;
}

struct KeyExport final : MemoryExport {
  explicit KeyExport(std::unique_ptr<PeerKey> its_key) noexcept : key(std::move(its_key)) {}
  bool withdraw() noexcept override { return key->withdraw(); }

  std::unique_ptr<PeerKey> key;
};

/// Writes a piece of a payload, and follows it with a `placed` frame.
class RdmaSend final : public PieceSend {
 public:
  RdmaSend(MoverHost& host, OneSided& adapter, const PieceOrder& order,
           std::shared_ptr<MemoryRegistration> pinned) noexcept
      : host_(host),
        adapter_(adapter),
        message_(order.message),
        source_(order.memory.bytes),
        target_(order.target.key.at(order.offset)),
        pinned_(std::move(pinned)) {}

  Result<Step> advance(std::size_t& /*allowance*/) noexcept override {
    while (written_ < source_.size()) {
      const std::size_t size =
          adapter_.write(pinned_.get(), source_.subspan(written_), target_.at(written_));
      if (size == 0) return Step::pending;
      written_ += size;
      last_request_ = adapter_.issued();
    }
    if (!told_) {
      host_.link().gather();
      told_ = host_.try_send(make_head(FrameKind::placed, message_, sizeof written_),
                             bytes_of(written_));
    }
    return !told_ ? Step::pending : can_stop() ? Step::done : Step::issued;
  }

  [[nodiscard]] std::uint64_t progress() const noexcept override { return written_; }
  [[nodiscard]] bool can_stop() const noexcept override {
    return adapter_.completed() >= last_request_;
  }

 private:
  MoverHost& host_;
  OneSided& adapter_;
  std::uint64_t message_;
  Part source_;
  RemoteKey target_;
  std::shared_ptr<MemoryRegistration> pinned_;
  std::uint64_t written_ = 0;
  std::uint64_t last_request_ = 0;  ///< The adapter's count of requests, with the last write.
  bool told_ = false;
};

class RdmaAccess final : public DirectAccess {
 public:
  /// With no registration, the bytes are copied through the link's own memory.
  RdmaAccess(MoverHost& host, OneSided& adapter, const AccessOrder& order,
             std::shared_ptr<MemoryRegistration> pinned)
      : host_(host), adapter_(adapter), order_(order), pinned_(std::move(pinned)) {
    if (order.verb == Verb::atomic) at_.range = order.ranges.size();
  }

  Result<Step> advance(std::size_t& /*allowance*/) noexcept override {
    if (!issued_) return issue();
    if (!can_stop()) return Step::issued;
    if (order_.verb == Verb::atomic) copy_bytes(order_.local, bytes_of(found_));
    return Step::done;
  }

  [[nodiscard]] std::uint64_t progress() const noexcept override {
    return std::min(adapter_.completed(), last_request_);
  }
  [[nodiscard]] bool can_stop() const noexcept override {
    return adapter_.completed() >= last_request_;
  }
  [[nodiscard]] bool leaves_signal() const noexcept override {
    const auto& atomic = order_.atomic;
    return atomic && !adapter_can_apply(*atomic, order_.region);
  }

 private:
  Step issue() noexcept {
    const auto& atomic = order_.atomic;
    if (order_.ranges.size() > 1 || atomic) host_.link().gather();
    while (at_.range < order_.ranges.size()) {
      const Transfer& range = order_.ranges[at_.range];
      const std::span local(order_.local + range.local_offset + at_.offset,
                            range.size - at_.offset);
      const RemoteKey remote = order_.region.terms.key.at(range.remote_offset + at_.offset);
      const std::size_t size = order_.verb == Verb::put
                                   ? adapter_.write(pinned_.get(), local, remote)
                                   : adapter_.read(pinned_.get(), local, remote);
      if (size == 0) return Step::pending;
      at_.advance(order_.ranges, size);
      last_request_ = adapter_.issued();
    }
    if (atomic && !leaves_signal() && !update(*atomic)) return Step::pending;
    issued_ = true;
    // No completion is left to bring the turn in which this ends.
    if (can_stop()) host_.request_turn();
    return Step::issued;
  }

  // An adapter can add, and compare and swap. The other operations repeat a compare-and-swap until
  // it succeeds. False if it has to go on later.
  bool update(const Atomic& atomic) noexcept {
    const RemoteKey word = order_.region.terms.key.at(order_.atomic_offset);
    const bool adds = atomic.op == AtomicOp::add || atomic.op == Atomic::signal;
    if (adds || atomic.op == Atomic::compare_swap) {
      if (!adapter_.update(word, atomic.operand, adds ? nullptr : &atomic.expected, &found_))
        return false;
      last_request_ = adapter_.issued();
      return true;
    }
    if (!can_stop()) return false;
    if (guess_ == found_) return true;
    const std::uint64_t guess = found_;
    std::uint64_t desired = guess;
    perform(atomic, reinterpret_cast<std::byte*>(&desired));
    if (!adapter_.update(word, desired, &guess, &found_)) return false;
    guess_ = guess;
    last_request_ = adapter_.issued();
    return false;
  }

  MoverHost& host_;
  OneSided& adapter_;
  AccessOrder order_;
  std::shared_ptr<MemoryRegistration> pinned_;
  RangeCursor at_;
  std::uint64_t last_request_ = 0;      ///< The adapter's count of requests, with this one's last.
  std::optional<std::uint64_t> guess_;  ///< What the compare-and-swap under way expects.
  std::uint64_t found_ = 0;             ///< What the last atomic found in the word.
  bool issued_ = false;
};

class RdmaMover final : public Mover {
 public:
  explicit RdmaMover(OneSided& adapter) noexcept
      : Mover({"RDMA write", 20, Carries::any_memory, true}), adapter_(adapter) {}

  std::unique_ptr<MemoryExport> export_target(std::uint64_t /*message*/, const Slice& target,
                                              TargetDescriptor& descriptor) noexcept override {
    if (!OneSided::is_worth_registering(target, target.bytes.size())) return nullptr;
    return export_of(adapter_.open_target(target), descriptor.key);
  }

  [[nodiscard]] bool can_write(std::uint64_t /*message*/,
                               const TargetDescriptor& target) const noexcept override {
    return target.key.exists();
  }

  std::unique_ptr<PieceSend> send_piece(PieceOrder& order) noexcept override {
    if (!order.target.key.exists() ||
        !OneSided::is_worth_registering(order.memory, order.memory.bytes.size()))
      return nullptr;
    auto pinned = adapter_.pin(order.memory, false);
    if (pinned) return std::make_unique<RdmaSend>(host(), adapter_, order, std::move(*pinned));
    order.why_declined = pinned.error().message();
    return nullptr;
  }

  std::unique_ptr<MemoryExport> export_region(const ExportOrder& order,
                                              Opened& terms) noexcept override {
    if (order.memory.bytes.empty() || order.memory.kind() == MemoryKind::managed) return nullptr;
    const Slice& region = order.region.storage ? order.region : order.memory;
    auto exported = export_of(
        adapter_.open_region(order.memory.bytes, region, terms.rights, order.request.secret),
        terms.key);
    // An adapter's atomics on GPU memory are not relied on.
    if (is_device_memory(order.memory)) terms.key.takes_atomics = 0;
    return exported;
  }

  bool import_region(ImportedRegion& region, std::string& why_served) noexcept override {
    if (region.terms.key.exists()) return true;
    if (!region.terms.ipc.exists()) why_served = "its owner cannot register it with the adapter";
    return false;
  }

  std::unique_ptr<DirectAccess> access(AccessOrder& order) noexcept override {
    const auto& atomic = order.atomic;
    if (!order.region.terms.key.exists() ||
        (order.verb == Verb::atomic && atomic && !adapter_can_apply(*atomic, order.region)))
      return nullptr;
    std::shared_ptr<MemoryRegistration> pinned;
    if (OneSided::is_worth_registering(order.memory, size_of(order.ranges))) {
      if (auto registered = adapter_.pin(order.memory, order.verb == Verb::get))
        pinned = std::move(*registered);
    }
    // Only host memory can be copied through the link's.
    if (!pinned && is_device_memory(order.memory)) return nullptr;
    return std::make_unique<RdmaAccess>(host(), adapter_, order, std::move(pinned));
  }

  void describe(EndpointInfo& info) const override { info.mover = traits.name; }

 private:
  static std::unique_ptr<MemoryExport> export_of(Result<std::unique_ptr<PeerKey>> opened,
                                                 RemoteKey& key) noexcept {
    if (!opened) return nullptr;
    key = (*opened)->key;
    return std::make_unique<KeyExport>(std::move(*opened));
  }

  OneSided& adapter_;
};

}  // namespace

std::shared_ptr<Mover> make_mover(OneSided& adapter) {
  return std::make_shared<RdmaMover>(adapter);
}

}  // namespace ferry::detail::verbs
