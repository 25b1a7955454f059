#include "transports/shm/pool_mover.hpp"

#include <map>

#include "core/memory/buffer.hpp"

namespace ferry::detail::shm {
namespace {

constexpr std::size_t most_pools = 16;

class BufferOffer final : public Offer {
 public:
  explicit BufferOffer(Storage& storage) noexcept : storage_(storage) {}

  bool withdraw() noexcept override { return reclaim(); }
  bool reclaim() noexcept override {
    if (!reclaimed_) reclaimed_ = SharedPool::withdraw(storage_);
    return reclaimed_;
  }

 private:
  Storage& storage_;
  bool reclaimed_ = false;
};

class CopyFromPool final : public Pull {
 public:
  CopyFromPool(MoverHost& host, Buffer source, std::span<std::byte> target) noexcept
      : host_(host), source_(std::move(source)), target_(target) {}

  Result<Step> advance(std::size_t& allowance) noexcept override {
    const std::size_t size = allowance > 0 ? std::min(target_.size() - copied_, slice) : 0;
    copy_bytes(&target_[copied_], source_.bytes().subspan(copied_, size));
    copied_ += size;
    spend(allowance, size);
    if (copied_ == target_.size()) return Step::done;
    host_.request_turn();
    return Step::pending;
  }

  [[nodiscard]] std::uint64_t progress() const noexcept override { return copied_; }
  bool redirect(std::span<std::byte> target) noexcept override {
    target_ = target;
    return true;
  }

 private:
  MoverHost& host_;
  Buffer source_;
  std::span<std::byte> target_;
  std::size_t copied_ = 0;
};

class PoolMover final : public Mover {
 public:
  explicit PoolMover(pid_t peer) noexcept
      : Mover({"pool hand-over", 60, Carries::host_memory}), peer_(peer) {}

  std::unique_ptr<Offer> offer(Part payload, Storage* storage,
                               OfferDescriptor& descriptor) noexcept override {
    const auto place = storage != nullptr ? SharedPool::offer(*storage, payload) : std::nullopt;
    if (!place) return nullptr;
    descriptor = {OfferDescriptor::pooled, {}, *place};
    return std::make_unique<BufferOffer>(*storage);
  }

  std::optional<Buffer> adopt(const OfferDescriptor& offer, std::uint64_t size) noexcept override {
    if ((offer.flags & OfferDescriptor::pooled) == 0) return std::nullopt;
    const FileId& file = offer.pool.file;
    if (pools_.size() == most_pools && !pools_.contains(file.inode)) pools_.clear();
    const auto [known, is_new] = pools_.try_emplace(file.inode);
    auto& pool = known->second;
    if (is_new) {
      if (auto mapped = open_file_of(peer_, file).and_then(PeerPool::map)) pool = *mapped;
    }
    return pool ? pool->take(offer.pool, size) : std::nullopt;
  }

  std::unique_ptr<Pull> pull(std::uint64_t /*message*/, const OfferDescriptor& offer,
                             std::span<std::byte> target) noexcept override {
    auto source = adopt(offer, target.size());
    if (!source) return nullptr;
    return std::make_unique<CopyFromPool>(host(), std::move(*source), target);
  }

  void end() noexcept override { pools_.clear(); }

 private:
  pid_t peer_;
  /// The pools that the peer has sent from lately, by inode. Null if one cannot be mapped.
  std::map<std::uint64_t, std::shared_ptr<PeerPool>> pools_;
};

}  // namespace

std::shared_ptr<Mover> make_pool_mover(pid_t peer) { return std::make_shared<PoolMover>(peer); }

}  // namespace ferry::detail::shm
