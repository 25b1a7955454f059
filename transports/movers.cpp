#include "transports/movers.hpp"

#include <algorithm>
#include <ranges>

#include "transports/chunk_mover.hpp"

namespace ferry::detail {

Movers::Movers(MoverHost& host, MoverList of_link, Function<MoverList()> make_device_movers)
    : host_(host), make_device_movers_(std::move(make_device_movers)) {
  of_link.push_back(make_chunk_mover());
  add(std::move(of_link));
}

void Movers::add(MoverList movers) {
  for (auto& mover : movers) {
    mover->start(host_);
    if (Staging* staging = mover->staging()) staging_ = staging;
    const auto place = std::ranges::find_if(movers_, [&mover](const auto& other) {
      return other->traits.priority < mover->traits.priority;
    });
    movers_.insert(place, std::move(mover));
  }
}

void Movers::add_device_movers() {
  if (staging_ == nullptr) add(make_device_movers_());
}

template <class Ask>
auto Movers::first_to_accept(bool on_device, Ask ask) {
  if (on_device) add_device_movers();
  const auto unfit = on_device ? Mover::Carries::host_memory : Mover::Carries::device_memory;
  for (const auto& mover : movers_) {
    if (mover->traits.carries == unfit) continue;
    if (auto answer = ask(*mover)) return answer;
  }
  return std::invoke_result_t<Ask, Mover&>();
}

std::unique_ptr<Offer> Movers::offer(Part payload, Storage* storage, OfferDescriptor& descriptor) {
  return first_to_accept(false,
                         [&](Mover& mover) { return mover.offer(payload, storage, descriptor); });
}

std::optional<Buffer> Movers::adopt(const OfferDescriptor& offer, std::uint64_t size) {
  return first_to_accept(false, [&](Mover& mover) { return mover.adopt(offer, size); });
}

std::unique_ptr<Pull> Movers::pull(std::uint64_t message, const OfferDescriptor& offer,
                                   std::span<std::byte> target) {
  return first_to_accept(false, [&](Mover& mover) { return mover.pull(message, offer, target); });
}

std::unique_ptr<MemoryExport> Movers::export_target(std::uint64_t message, const Slice& target,
                                                    TargetDescriptor& descriptor) {
  return first_to_accept(is_device_memory(target), [&](Mover& mover) {
    return mover.export_target(message, target, descriptor);
  });
}

bool Movers::can_write(std::uint64_t message, const TargetDescriptor& target) const {
  return std::ranges::any_of(movers_,
                             [&](const auto& mover) { return mover->can_write(message, target); });
}

bool Movers::wants_fetch(std::uint64_t size) const {
  return std::ranges::any_of(movers_, [size](const auto& each) { return each->wants_fetch(size); });
}

std::unique_ptr<PieceSend> Movers::send_piece(PieceOrder& order, const Mover*& chosen) {
  const Mover* skip_through = chosen;
  return first_to_accept(is_device_memory(order.memory), [&](Mover& mover) {
    chosen = &mover;
    if (skip_through == nullptr) return mover.send_piece(order);
    if (skip_through == &mover) skip_through = nullptr;
    return std::unique_ptr<PieceSend>();
  });
}

std::unique_ptr<PieceSend> Movers::stream(std::uint64_t message, Part first,
                                          std::span<const Part> more) {
  const Slice memory({}, {const_cast<std::byte*>(first.data()), first.size()});
  const TargetDescriptor unknown;
  PieceOrder order{message, memory, 0, unknown, more};
  return movers_.back()->send_piece(order);
}

std::unique_ptr<Pull> Movers::pull_piece(std::span<const PieceOffer> offers, const Slice& target,
                                         std::size_t offset) {
  return first_to_accept(is_device_memory(target),
                         [&](Mover& mover) { return mover.pull_piece(offers, target, offset); });
}

std::unique_ptr<MemoryExport> Movers::export_region(const ExportOrder& order, Opened& terms) {
  return first_to_accept(is_device_memory(order.memory), [&](Mover& mover) {
    const bool is_fit = !order.has_range_list || mover.traits.follows_range_lists;
    return is_fit ? mover.export_region(order, terms) : nullptr;
  });
}

Result<void> Movers::import_region(ImportedRegion& region) {
  std::string why_served(region.terms.why_served());
  const auto imports = [&](Mover& mover) {
    if (region.ranges.empty() || mover.traits.follows_range_lists)
      return mover.import_region(region, why_served);
    if (mover.traits.uses_remote_keys)
      why_served = "an RDMA adapter cannot confine accesses to a list of ranges";
    return false;
  };
  if (first_to_accept(false, imports)) return {};
  region.mark_served();
  return Error(Errc::unsupported, std::move(why_served));
}

std::unique_ptr<DirectAccess> Movers::access(AccessOrder& order) {
  return first_to_accept(is_device_memory(order.memory), [&](Mover& mover) {
    const bool is_fit = order.region.ranges.empty() || mover.traits.follows_range_lists;
    return is_fit ? mover.access(order) : nullptr;
  });
}

bool Movers::accepts(const RemoteKey& key) const {
  return !key.exists() || std::ranges::any_of(movers_, [](const auto& mover) {
    return mover->traits.uses_remote_keys;
  });
}

void Movers::advance() noexcept {
  for (const auto& mover : movers_) mover->advance();
}

Mover::Heard Movers::on_frame(const FrameHead& head, Part body) noexcept {
  for (const auto& mover : movers_) {
    const Mover::Heard heard = mover->on_frame(head, body);
    if (heard != Mover::Heard::not_mine) return heard;
  }
  return Mover::Heard::not_mine;
}

std::byte* Movers::landing_place(const FrameHead& head) noexcept {
  for (const auto& mover : movers_) {
    if (std::byte* place = mover->landing_place(head)) return place;
  }
  return nullptr;
}

void Movers::disconnect() noexcept {
  for (const auto& mover : movers_) mover->disconnect();
}

void Movers::end() noexcept {
  for (const auto& mover : movers_) mover->end();
}

void Movers::describe(EndpointInfo& info) const {
  for (const auto& mover : std::views::reverse(movers_)) mover->describe(info);
}

}  // namespace ferry::detail
