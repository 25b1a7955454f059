#include "transports/shm/region_mover.hpp"

#include <cstring>

#include "core/memory/buffer.hpp"
#include "transports/shm/presence.hpp"
#include "transports/shm/region_mappings.hpp"

namespace ferry::detail::shm {
namespace {

class PermitExport final : public MemoryExport {
 public:
  PermitExport(PermitTable& table, std::uint16_t permit, std::shared_ptr<PeerPresence> peer)
      : table_(table), permit_(permit), peer_(std::move(peer)) {}
  ~PermitExport() override { table_.give_back(permit_); }

  void revoke() noexcept override { table_.cancel(permit_); }
  [[nodiscard]] bool has_separate_signals() const noexcept override { return false; }
  [[nodiscard]] std::shared_ptr<PeerPresence> presence() const noexcept override { return peer_; }

 private:
  PermitTable& table_;
  std::uint16_t permit_;
  std::shared_ptr<PeerPresence> peer_;
};

class MappedAccess final : public DirectAccess {
 public:
  explicit MappedAccess(const AccessOrder& order) : order_(order) {}

  Result<Step> advance(std::size_t& allowance) noexcept override {
    using Verb = AccessOrder::Verb;
    const ImportedRegion& region = order_.region;
    while (order_.verb != Verb::atomic && at_.range < order_.ranges.size()) {
      if (allowance == 0) return Step::pending;
      const Transfer& range = order_.ranges[at_.range];
      const auto [offset, size] = region.ranges.first_piece(
          {range.remote_offset + at_.offset, std::min(range.size - at_.offset, slice)});
      std::byte* local = order_.local + range.local_offset + at_.offset;
      std::byte* remote = region.memory + offset;
      order_.verb == Verb::put ? std::memmove(remote, local, size)
                               : std::memmove(local, remote, size);
      at_.advance(order_.ranges, size);
      copied_ += size;
      spend(allowance, size + range_overhead);
    }
    if (const auto& atomic = order_.atomic) {
      const std::uint64_t before = perform(*atomic, region.place_of(order_.atomic_offset));
      if (order_.verb == Verb::atomic) copy_bytes(order_.local, bytes_of(before));
    }
    return Step::done;
  }

  [[nodiscard]] std::uint64_t progress() const noexcept override { return copied_; }

 private:
  AccessOrder order_;
  RangeCursor at_;
  std::uint64_t copied_ = 0;
};

class RegionMover final : public Mover {
 public:
  RegionMover(Loop& loop, pid_t peer, const Segment& segment)
      : Mover({.name = "mapped regions",
               .priority = 40,
               .carries = Carries::host_memory,
               .follows_range_lists = true}),
        peer_(peer),
        segment_(segment),
        mappings_(std::make_shared<RegionMappings>(loop, peer)) {}

  // A peer that cannot be watched gets no permit. Nobody could tell when it has stopped writing,
  // after its connection was lost.
  std::unique_ptr<MemoryExport> export_region(const ExportOrder& order,
                                              Opened& terms) noexcept override {
    if (order.request.can_map == 0 || !order.permits.has_file()) return nullptr;
    if (!presence_ && segment_) presence_ = presence_of(peer_, *segment_);
    if (!presence_ || !order.permits.issue(terms)) return nullptr;
    return std::make_unique<PermitExport>(order.permits, terms.permit, presence_);
  }

  bool import_region(ImportedRegion& region, std::string& why_served) noexcept override {
    if (region.terms.ipc.kind != IpcDescriptor::Kind::host_memory) return false;
    const auto mapped = map(region);
    if (!mapped) why_served = mapped.error().message();
    return mapped.ok();
  }

  std::unique_ptr<DirectAccess> access(AccessOrder& order) noexcept override {
    return order.region.is_direct() ? std::make_unique<MappedAccess>(order) : nullptr;
  }

  void end() noexcept override {
    presence_.reset();
    segment_.reset();
    mappings_->keep_none();
  }

 private:
  Result<void> map(ImportedRegion& region) const {
    if (region.terms.file.inode == 0)
      return Error(Errc::unsupported, "the region is not in shared memory");
    // An owner with wire version 1 neither marks a region as closed nor frees its pages itself.
    if (!host().allows_optional_frames()) mappings_->keep_none();
    FERRY_TRY(auto file, mappings_->map(region.terms.file));
    if (!region.attach(std::move(file)))
      return Error(Errc::protocol_error, "the peer's file is not as it said");
    return {};
  }

  pid_t peer_;
  std::optional<Segment> segment_;  ///< Until the connection ends.
  std::shared_ptr<PeerPresence> presence_;
  std::shared_ptr<RegionMappings> mappings_;
};

}  // namespace

std::shared_ptr<Mover> make_region_mover(Loop& loop, pid_t peer, const Segment& segment) {
  return std::make_shared<RegionMover>(loop, peer, segment);
}

}  // namespace ferry::detail::shm
