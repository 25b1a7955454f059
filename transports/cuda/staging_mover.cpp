#include "transports/cuda/staging_mover.hpp"

#include "core/gpu/pool.hpp"

namespace ferry::detail::gpu {
namespace {

/// How many payloads may hold pinned memory at once.
constexpr std::size_t most_staged_sends = 2;

class EventWait final : public Move {
 public:
  explicit EventWait(Copy wait) noexcept : wait_(std::move(wait)) {}

  Result<Step> advance(std::size_t& /*allowance*/) noexcept override {
    return step_of(wait_.poll());
  }

 private:
  Copy wait_;
};

/// The word is copied to the host, changed and copied back, under the region's lock.
class WordUpdate final : public Move {
 public:
  WordUpdate(Peer& peer, Staging::Update update) noexcept
      : peer_(peer), update_(std::move(update)) {}

  Result<Step> advance(std::size_t& /*allowance*/) noexcept override {
    const std::vector<Run> whole{{0, 0, update_.word.bytes.size()}};
    if (!lock_) {
      if (!update_.lock.expired()) {
        peer_.wake();
        return Step::pending;
      }
      FERRY_TRY(on_host_, allocate_piece(sizeof(std::uint64_t), place_of(update_.word).device));
      update_.lock = lock_ = std::make_shared<std::shared_ptr<void>>(update_.hold);
      copy_ = peer_.copier.start({on_host_, update_.word, whole, {}}, peer_.wake);
    }
    while (true) {
      FERRY_TRY(const bool done, copy_.poll());
      if (!done) return Step::pending;
      if (std::exchange(changed_, true)) return Step::done;
      update_.before = perform(update_.atomic, on_host_.bytes.data());
      copy_ = peer_.copier.start({update_.word, on_host_, whole, lock_}, peer_.wake);
    }
  }

 private:
  Peer& peer_;
  Staging::Update update_;
  Slice on_host_;
  Copy copy_;
  std::shared_ptr<void> lock_;
  bool changed_ = false;
};

class StagedSend final : public PieceSend {
 public:
  /// `staging` counts the sends of this connection that hold pinned memory.
  StagedSend(MoverHost& host, Peer& peer, std::size_t& staging, PieceOrder& order) noexcept
      : host_(host),
        peer_(peer),
        staging_(staging),
        message_(order.message),
        source_(order.memory),
        why_staged_(std::move(order.why_declined)) {}

  ~StagedSend() override {
    if (!unloader_) return;
    --staging_;
    host_.request_turn();
  }

  Result<Step> advance(std::size_t& allowance) noexcept override {
    if (!unloader_) {
      if (staging_ == most_staged_sends) return Step::pending;
      ++staging_;
      unloader_.emplace(peer_.copier, source_, peer_.wake);
      peer_.count_staged(source_.bytes.size(), why_staged_);
    }
    while (sent_ < source_.bytes.size()) {
      FERRY_TRY(const Part ready, unloader_->peek());
      const Part part = ready.first(std::min(ready.size(), host_.link().chunk_size()));
      if (allowance == 0 || part.empty() ||
          !host_.try_send(make_head(FrameKind::chunk, message_, part.size()), part))
        return Step::pending;
      unloader_->consume(part.size());
      sent_ += part.size();
      spend(allowance, part.size());
    }
    return Step::done;
  }

  [[nodiscard]] std::uint64_t progress() const noexcept override { return sent_; }
  [[nodiscard]] bool ends_with_chunk() const noexcept override { return true; }

 private:
  MoverHost& host_;
  Peer& peer_;
  std::size_t& staging_;
  std::uint64_t message_;
  Slice source_;
  std::string why_staged_;
  std::optional<Unloader> unloader_;
  std::size_t sent_ = 0;
};

class CopyAccess final : public DirectAccess {
 public:
  CopyAccess(Peer& peer, const AccessOrder& order, CopyOrder copy)
      : order_(order),
        on_host_(order.region.is_direct()),
        copy_(peer.copier, std::move(copy), peer.wake) {}

  Result<Step> advance(std::size_t& /*allowance*/) noexcept override {
    FERRY_TRY(const bool done, copy_.advance());
    // The owner of host memory is told of a write when it is issued, so that has to wait.
    if (!done) return copy_.is_issued() && !on_host_ ? Step::issued : Step::pending;
    if (const auto& signal = order_.atomic; signal && on_host_)
      perform(*signal, order_.region.place_of(order_.atomic_offset));
    return Step::done;
  }

  [[nodiscard]] std::uint64_t progress() const noexcept override { return copy_.steps(); }
  [[nodiscard]] bool can_stop() const noexcept override { return false; }
  [[nodiscard]] bool leaves_signal() const noexcept override { return order_.atomic && !on_host_; }
  [[nodiscard]] bool needs_nudge() const noexcept override { return on_host_; }

 private:
  AccessOrder order_;
  bool on_host_;  ///< The region is in host memory.
  StagedCopy copy_;
};

class StagingMover final : public Mover, Staging {
 public:
  explicit StagingMover(std::shared_ptr<Peer> peer) noexcept
      : Mover({.name = "staging",
               .priority = 10,
               .carries = Carries::device_memory,
               .follows_range_lists = true}),
        peer_(std::move(peer)) {}

  std::unique_ptr<PieceSend> send_piece(PieceOrder& order) noexcept override {
    return std::make_unique<StagedSend>(host(), *peer_, staged_sends_, order);
  }

  // An access that goes in frames is counted by `read` and `write`.
  std::unique_ptr<DirectAccess> access(AccessOrder& order) noexcept override {
    const ImportedRegion& region = order.region;
    peer_->count_staged(region.is_direct() ? size_of(order.ranges) : 0, order.why_declined);
    if (!region.is_direct()) return nullptr;
    return make_copy_access(*peer_, order, Slice({}, {region.memory, region.extent()}));
  }

  Staging* staging() noexcept override { return this; }

  void advance() noexcept override {
    if (const auto healthy = peer_->advance(); !healthy) host().fail(healthy.error());
  }

 private:
  DeviceEvents events_of(const Slice& memory) override { return gpu::events_of(memory); }

  std::unique_ptr<Move> wait_for(DeviceEvents events) override {
    return std::make_unique<EventWait>(peer_->copier.when_passed(std::move(events), peer_->wake));
  }

  std::unique_ptr<StagedReader> read(const Slice& memory,
                                     std::span<const Transfer> ranges) override {
    std::vector<Run> runs;
    for (const Transfer& range : ranges) runs.push_back({0, range.local_offset, range.size});
    peer_->count_staged(size_of(ranges));
    return std::make_unique<Unloader>(peer_->copier, memory, std::move(runs), peer_->wake);
  }

  std::byte* room_for(const Slice& target, std::size_t size) override {
    return peer_->loader().room_for(target, size);
  }

  std::uint64_t write(const Slice& target, std::size_t offset, Part bytes,
                      const std::shared_ptr<void>& hold) override {
    peer_->loader().write(target, offset, bytes, hold);
    peer_->count_staged(bytes.size());
    return peer_->loader().taken();
  }

  [[nodiscard]] std::uint64_t landed() const noexcept override { return peer_->loader().landed(); }
  [[nodiscard]] bool is_congested() const noexcept override { return peer_->loader().congested(); }

  std::unique_ptr<Move> update(Update update) override {
    return std::make_unique<WordUpdate>(*peer_, std::move(update));
  }

  std::shared_ptr<Peer> peer_;
  std::size_t staged_sends_ = 0;
};

}  // namespace

std::shared_ptr<Mover> make_staging_mover(std::shared_ptr<Peer> peer) {
  return std::make_shared<StagingMover>(std::move(peer));
}

std::unique_ptr<DirectAccess> make_copy_access(Peer& peer, const AccessOrder& order,
                                               const Slice& remote) {
  const bool puts = order.verb == AccessOrder::Verb::put;
  CopyOrder copy{
      puts ? remote : order.memory, puts ? order.memory : remote, {}, order.hold, peer.lane};
  for (const Transfer& range : order.ranges) {
    const auto add = [&](ByteRange piece, std::size_t before) {
      const std::size_t local = range.local_offset + before;
      copy.runs.push_back(puts ? Run{piece.offset, local, piece.size}
                               : Run{local, piece.offset, piece.size});
    };
    order.region.ranges.for_each_piece({range.remote_offset, range.size}, add);
  }
  return std::make_unique<CopyAccess>(peer, order, std::move(copy));
}

}  // namespace ferry::detail::gpu
