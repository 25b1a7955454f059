#include "transports/verbs/device/registration_cache.hpp"

#include <algorithm>

#include "core/gpu/storage.hpp"

namespace ferry::detail::verbs {
namespace {

constexpr std::size_t most_regions_per_memory = 4096;
constexpr std::chrono::milliseconds freed_check_period{500};
constexpr std::chrono::seconds gpu_retry_delay{10};

/// `bytes` rounded out within `extent`, so that its neighbours need no registration of their own.
/// The unit is bounded, because registering pins every page and holds the worker up.
std::span<std::byte> widened(std::span<std::byte> bytes, std::span<std::byte> extent) noexcept {
  const std::size_t unit = std::clamp<std::size_t>(extent.size() / 64, 4 << 20, 64 << 20);
  const auto start = static_cast<std::size_t>(bytes.data() - extent.data());
  const std::size_t first = start / unit * unit;
  const std::size_t end = std::min((start + bytes.size() + unit - 1) / unit * unit, extent.size());
  return extent.subspan(first, end - first);
}

/// Relaxed ordering is a weakness, and every other flag a right.
bool suffices(unsigned has, unsigned needs) noexcept {
  constexpr unsigned relaxed = IBV_ACCESS_RELAXED_ORDERING;
  return ((needs ^ relaxed) & ~(has ^ relaxed)) == 0;
}

}  // namespace

/// The memory's dependent.
class RegistrationCache::Guard : detail::Immovable {
 public:
  Guard(std::shared_ptr<RegistrationCache> cache, const void* anchor) noexcept
      : cache_(std::move(cache)), anchor_(anchor) {}
  ~Guard() {
    const std::lock_guard lock(cache_->mutex_);
    cache_->by_anchor_.erase(anchor_);
  }

 private:
  std::shared_ptr<RegistrationCache> cache_;
  const void* anchor_;
};

Result<RegistrationCache::Region> RegistrationCache::find(std::span<std::byte> bytes,
                                                          const Slice& whole, unsigned access,
                                                          std::uint64_t& made) {
  if (!whole.storage) return exact({{}, bytes}, access, nullptr, made);
  const Storage::Backing backing = whole.storage->backing();
  const std::lock_guard lock(mutex_);
  if (whole.kind() == MemoryKind::device && backing.extent.empty()) {
    if (const auto allocation = gpu::driver().allocation_of(gpu::place_of(whole), bytes)) {
      if (!running() && !loop_.closed()) loop_.start(*this, Clock::now() + freed_check_period);
      Foreign& known = foreign_.try_emplace(allocation->id, Foreign{*allocation, {}}).first->second;
      return find_in(known.regions, bytes, {whole.storage, allocation->bytes}, access, made);
    }
  }
  const auto [entry, is_new] = by_anchor_.try_emplace(backing.anchor);
  if (is_new)
    whole.storage->set_dependent(this, std::make_shared<Guard>(shared_from_this(), backing.anchor));
  return find_in(entry->second, bytes,
                 {whole.storage, backing.extent.empty() ? whole.bytes : backing.extent}, access,
                 made);
}

Result<RegistrationCache::Region> RegistrationCache::find_in(Regions& regions,
                                                             std::span<std::byte> bytes,
                                                             const Slice& extent, unsigned access,
                                                             std::uint64_t& made) {
  const auto found = std::ranges::find_if(regions, [&](const Region& each) {
    return each->covers(bytes) && suffices(each->access(), access);
  });
  if (found != regions.end()) {
    regions.splice(regions.begin(), regions, found);
    return regions.front();
  }
  const auto wide = widened(bytes, extent.bytes);
  auto region = enroll({extent.storage, wide}, access);
  if (!region && (drop_unused(region.error()) || wide.size() > bytes.size()))
    region = enroll({extent.storage, bytes}, access);
  if (!region) return region;
  ++made;
  if (regions.size() == most_regions_per_memory) regions.pop_back();
  regions.push_front(*region);
  return region;
}

Result<RegistrationCache::Region> RegistrationCache::exact(const Slice& memory, unsigned access,
                                                           const Nonce* secret,
                                                           std::uint64_t& made) {
  if (secret != nullptr) {
    std::erase_if(by_secret_, [](const auto& entry) { return entry.second.expired(); });
    if (const auto shared = by_secret_.find(*secret); shared != by_secret_.end())
      return shared->second.lock();
  }
  auto region = enroll(memory, access);
  if (!region && drop_unused(region.error())) region = enroll(memory, access);
  if (region) ++made;
  if (region && secret != nullptr) by_secret_[*secret] = *region;
  return region;
}

// Where no GPU memory can be registered, finding that out for each payload would be slow.
Result<RegistrationCache::Region> RegistrationCache::enroll(const Slice& memory, unsigned access) {
  const bool is_on_gpu = memory.kind() == MemoryKind::device;
  if (is_on_gpu && gpu_failure_ && Clock::now() < gpu_failure_->second) return gpu_failure_->first;
  auto region = domain_->enroll(memory, access);
  has_registered_gpu_ |= is_on_gpu && region;
  if (region) return Region(std::move(*region));
  if (is_on_gpu && !has_registered_gpu_)
    gpu_failure_.emplace(region.error(), Clock::now() + gpu_retry_delay);
  return region.error();
}

// What is kept for later counts against the limit on locked memory too.
bool RegistrationCache::drop_unused(const Error& failure) {
  if (failure.error_code() != std::errc::not_enough_memory) return false;
  const std::lock_guard lock(mutex_);
  std::size_t dropped = 0;
  for (auto& [anchor, regions] : by_anchor_)
    dropped += regions.remove_if([](const Region& each) { return each.use_count() == 1; });
  return dropped > 0;
}

// A registration may keep freed GPU memory from being used again.
void RegistrationCache::expire() noexcept {
  std::erase_if(foreign_,
                [](const auto& entry) { return !gpu::driver().exists(entry.second.allocation); });
  if (!foreign_.empty()) loop_.start(*this, Clock::now() + freed_check_period);
}

void RegistrationCache::clear() noexcept {
  stop();
  const std::lock_guard lock(mutex_);
  for (auto& [anchor, regions] : by_anchor_) regions.clear();
  foreign_.clear();
  by_secret_.clear();
  domain_.reset();
}

}  // namespace ferry::detail::verbs
