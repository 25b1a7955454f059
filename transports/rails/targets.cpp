#include "transports/rails/targets.hpp"

#include <algorithm>

#include "transports/rails/rate_meter.hpp"

namespace ferry::detail::rails {
namespace {

constexpr std::chrono::seconds longest_withdrawal{1};

}  // namespace

class Targets::Target final : public MemoryExport {
 public:
  Target(Targets& owner, std::uint64_t its_message, const Slice& its_memory)
      : message(its_message),
        bytes(its_memory.bytes),
        storage(its_memory.storage.get()),
        keys(owner.rails_.size()),
        owner_(owner) {
    owner_.by_message_[static_cast<std::uint32_t>(message)] = this;
    ++owner_.count_;
  }

  ~Target() override {
    leave();
    --owner_.count_;
    owner_.move_landings(bytes, nullptr);
  }

  bool withdraw() noexcept override {
    leave();
    bool all = true;
    const TimePoint now = Clock::now();
    if (!withdrawn_at_) withdrawn_at_ = now;
    for (const auto& rail : owner_.rails_) {
      const auto& key = keys[rail->index];
      if (!key || key->withdraw()) continue;
      all = false;
      // It waits for nothing but the peer's adapter.
      if (rail->index > 0 && now - *withdrawn_at_ > longest_withdrawal)
        rail->fail({Errc::timed_out, "it has stopped carrying data"});
    }
    return all;
  }

  bool redirect(std::span<std::byte> target) noexcept override {
    if (keys.front()) return false;
    owner_.move_landings(std::exchange(bytes, target), target.data());
    return true;
  }

  [[nodiscard]] Slice memory() const noexcept {
    return {storage != nullptr ? Ref<Storage>(*storage) : Ref<Storage>(), bytes};
  }

  const std::uint64_t message;
  std::span<std::byte> bytes;
  // For RDMA.
  Storage* storage;
  std::uint64_t rails = 0;
  std::vector<std::unique_ptr<PeerKey>> keys;  ///< By rail.

 private:
  void leave() noexcept {
    owner_.by_message_.erase(static_cast<std::uint32_t>(message));
    for (Inbound& rail : owner_.inbound_)
      rail.unsent_keys.erase(static_cast<std::uint32_t>(message));
  }

  Targets& owner_;
  std::optional<TimePoint> withdrawn_at_;
};

std::unique_ptr<MemoryExport> Targets::add(std::uint64_t message, const Slice& memory,
                                           TargetDescriptor& descriptor) {
  OneSided* adapter = rails_.front()->adapter();
  if (adapter != nullptr ? !OneSided::is_worth_registering(memory, memory.bytes.size())
                         : is_device_memory(memory))
    return nullptr;
  if (adapter == nullptr && scratch_.empty()) {
    auto room = allocate_for_overwrite(RateMeter::largest_stripe);
    if (!room) return nullptr;
    scratch_ = std::move(*room);
  }
  auto target = std::make_unique<Target>(*this, message, memory);
  // The connection's own link always has a key, in case the nearer rails fail.
  if (adapter != nullptr) {
    auto key = adapter->open_target(memory);
    if (!key) return nullptr;
    descriptor.key = (*key)->key;
    target->keys.front() = std::move(*key);
  }
  int nearest = INT_MAX;
  for (const auto& rail : rails_) {
    const int distance = connector_.distance(rail->index, memory);
    if (distance < nearest) target->rails = 0;
    nearest = std::min(nearest, distance);
    if (distance == nearest) target->rails |= std::uint64_t{1} << rail->index;
  }
  for (const auto& rail : rails_) open_key(*target, *rail);
  descriptor.rails = target->rails;
  return target;
}

void Targets::open_key(Target& target, Rail& rail) {
  if (rail.index == 0 || !rail.is_up() || rail.adapter() == nullptr ||
      (target.rails >> rail.index & 1) == 0)
    return;
  auto key = rail.adapter()->open_target(target.memory());
  if (!key) {
    // The sender then does not wait for it.
    target.rails = (target.rails & ~(std::uint64_t{1} << rail.index)) | 1;
    return;
  }
  target.keys[rail.index] = std::move(*key);
  inbound_[rail.index].unsent_keys.insert(static_cast<std::uint32_t>(target.message));
  host_.request_turn();
}

void Targets::on_rail_up(Rail& rail) {
  for (const auto& [message, target] : by_message_) open_key(*target, rail);
}

void Targets::on_rail_down(const Rail& rail) noexcept {
  inbound_[rail.index] = {};
  for (const auto& [message, target] : by_message_) target->keys[rail.index].reset();
}

std::optional<std::span<std::byte>> Targets::place_of(const FrameHead& head) const noexcept {
  if (head.size == 0 || head.size > scratch_.size()) return std::nullopt;
  const auto found = by_message_.find(head.channel);
  if (found == by_message_.end()) return std::span<std::byte>();
  const auto bytes = found->second->bytes;
  if (!is_within(head.word, head.size, bytes.size())) return std::nullopt;
  return bytes.subspan(head.word, head.size);
}

std::byte* Targets::landing_place(Rail& rail, const FrameHead& head) noexcept {
  const auto place = place_of(head);
  if (!place) return nullptr;
  inbound_[rail.index].landing = *place;
  return place->empty() ? scratch_.bytes().data() : place->data();
}

void Targets::move_landings(std::span<std::byte> from, std::byte* to) noexcept {
  for (const auto& rail : rails_) {
    std::span<std::byte>& landing = inbound_[rail->index].landing;
    const auto offset =
        std::bit_cast<std::uintptr_t>(landing.data()) - std::bit_cast<std::uintptr_t>(from.data());
    if (landing.empty() || offset >= from.size() || !rail->is_up()) continue;
    std::byte* place = to != nullptr ? to + offset : scratch_.bytes().data();
    rail->writer().move_landing_place(landing, place);
    landing = to != nullptr ? std::span(place, landing.size()) : std::span<std::byte>();
  }
}

bool Targets::on_stripe(Rail& rail, const FrameHead& head, Part body) noexcept {
  const auto place = place_of(head);
  if (!place) return false;
  Inbound& inbound = inbound_[rail.index];
  inbound.landing = {};
  if (!place->empty() && place->data() != body.data()) copy_bytes(place->data(), body);
  ++inbound.arrived;
  rail.info.bytes_received += body.size();
  host_.request_turn();
  return true;
}

// This frame has come through the same adapter as the writes, which shows that they are in memory.
bool Targets::on_written(Rail& rail, std::uint64_t count, Part body) noexcept {
  Inbound& inbound = inbound_[rail.index];
  std::uint64_t bytes = 0;
  if (!read_body(body, bytes) || count < inbound.arrived || bytes < inbound.bytes_written)
    return false;
  inbound.arrived = count;
  rail.info.bytes_received += bytes - std::exchange(inbound.bytes_written, bytes);
  host_.request_turn();
  return true;
}

void Targets::advance() noexcept {
  for (const auto& rail : rails_) {
    Inbound& inbound = inbound_[rail->index];
    if (inbound.confirmed < inbound.arrived &&
        rail->try_send(make_head(FrameKind::stripe_ack, inbound.arrived)))
      inbound.confirmed = inbound.arrived;
    for (auto& unsent = inbound.unsent_keys; !unsent.empty(); unsent.erase(unsent.begin())) {
      const Target& target = *by_message_.at(*unsent.begin());
      const Part key = bytes_of(target.keys[rail->index]->key);
      if (!rail->try_send(make_head(FrameKind::stripe_key, target.message, key.size()), key)) break;
    }
  }
}

}  // namespace ferry::detail::rails
