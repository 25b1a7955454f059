#pragma once

#include "transports/mover.hpp"

namespace ferry::detail {

/// One connection's movers, the preferred one first and chunks last. The functions that `Mover` has
/// too ask those that carry that kind of memory, and return the answer of the first that accepts.
class Movers : Immovable {
 public:
  /// `make_device_movers` is called when device memory first appears, if it ever does. One of its
  /// movers has `staging`.
  Movers(MoverHost& host, MoverList of_link, Function<MoverList()> make_device_movers);

  std::unique_ptr<Offer> offer(Part payload, Storage* storage, OfferDescriptor& descriptor);
  std::optional<Buffer> adopt(const OfferDescriptor& offer, std::uint64_t size);
  std::unique_ptr<Pull> pull(std::uint64_t message, const OfferDescriptor& offer,
                             std::span<std::byte> target);

  std::unique_ptr<MemoryExport> export_target(std::uint64_t message, const Slice& target,
                                              TargetDescriptor& descriptor);
  [[nodiscard]] bool can_write(std::uint64_t message, const TargetDescriptor& target) const;
  [[nodiscard]] bool wants_fetch(std::uint64_t size) const;
  /// Asks the movers behind `chosen`, or all if that is null, and sets it. Never null.
  std::unique_ptr<PieceSend> send_piece(PieceOrder& order, const Mover*& chosen);
  /// Sends host memory by the last mover, which needs nothing of the receiver and never fails. It
  /// sends no more than its allowance.
  std::unique_ptr<PieceSend> stream(std::uint64_t message, Part first, std::span<const Part> more);
  std::unique_ptr<Pull> pull_piece(std::span<const PieceOffer> offers, const Slice& target,
                                   std::size_t offset);

  std::unique_ptr<MemoryExport> export_region(const ExportOrder& order, Opened& terms);
  /// The error says why accesses from host memory are served.
  Result<void> import_region(ImportedRegion& region);
  std::unique_ptr<DirectAccess> access(AccessOrder& order);

  /// False if the peer describes its memory in a way that it must not on this link.
  [[nodiscard]] bool is_valid(const TargetDescriptor& target) const { return accepts(target.key); }
  [[nodiscard]] bool is_valid(const Opened& terms) const { return accepts(terms.key); }

  /// Makes the movers for device memory, unless they exist. Only before `end`.
  void add_device_movers();
  Staging& staging() {
    add_device_movers();
    return *staging_;
  }
  [[nodiscard]] Staging* staging_if_used() const noexcept { return staging_; }

  void advance() noexcept;
  Mover::Heard on_frame(const FrameHead& head, Part body) noexcept;
  std::byte* landing_place(const FrameHead& head) noexcept;
  void disconnect() noexcept;
  void end() noexcept;
  void describe(EndpointInfo& info) const;

 private:
  void add(MoverList movers);
  [[nodiscard]] bool accepts(const RemoteKey& key) const;
  template <class Ask>
  auto first_to_accept(bool on_device, Ask ask);

  MoverHost& host_;
  Function<MoverList()> make_device_movers_;
  MoverList movers_;
  Staging* staging_ = nullptr;
};

}  // namespace ferry::detail
