#include "transports/cuda/ipc/exports.hpp"

#include "core/gpu/reclaimer.hpp"

namespace ferry::detail::gpu {
namespace {

constexpr std::chrono::seconds linger{1};
constexpr std::chrono::milliseconds sweep_period{50};
constexpr std::chrono::milliseconds existence_check_period{500};

/// How long `await_gpu_releases` waits for a peer to unmap.
constexpr std::chrono::seconds awaited_answer{1};

}  // namespace

Result<IpcDescriptor> Exports::add(const Slice& memory, const Allocation& allocation) {
  Block& block = GpuStorage::of(memory).block();
  auto found = entries_.find(allocation.id);
  if (found == entries_.end()) {
    const bool keeps_owner = allocation.kind != Allocation::Kind::mapped &&
                             (allocation.kind == Allocation::Kind::pooled ||
                              !block.pooled.empty() || !settings_.cuda_ipc_early_release);
    if (!keeps_owner) evict_unowned();
    FERRY_TRY(Export exported, driver().export_allocation(block.place.context, allocation));
    found =
        entries_.emplace(allocation.id, Entry{allocation, std::move(exported), keeps_owner}).first;
  }
  Entry& entry = found->second;
  entry.last_used = Clock::now();
  const bool lingers = block.size <= allocation.bytes.size() / 2;
  if (!entry.keeps_owner) {
    sweep_within(existence_check_period);
  } else if (blocks_.try_emplace(block.serial, SentBlock{block.keep, allocation.id, lingers})
                 .second) {
    ++entry.blocks;
    entry.last_owner = nullptr;
    entry.expected_cleanup = nullptr;
    block.add_exporter(shared_from_this());
  }
  return describe_export(memory, allocation, entry.exported);
}

// They have descriptors open, and the peer's cache keeps no more anyway.
void Exports::evict_unowned() {
  std::size_t count = 0;
  const Entry* oldest = nullptr;
  for (const auto& [id, entry] : entries_) {
    if (entry.keeps_owner) continue;
    ++count;
    if (oldest == nullptr || entry.last_used < oldest->last_used) oldest = &entry;
  }
  if (oldest != nullptr && count >= settings_.cuda_ipc_handles) recall(oldest->allocation.id);
}

void Exports::on_block_released(std::uint64_t block) {
  loop_->post([self = shared_from_this(), block, expected = expect_cleanups()] {
    self->release(block, expected);
  });
}

// While another block of the same allocation lives, nobody can free that allocation.
void Exports::release(std::uint64_t block, std::shared_ptr<void> expected_cleanup) {
  auto sent = blocks_.extract(block);
  if (!sent) return;
  Entry& entry = entries_.at(sent.mapped().allocation);
  if (--entry.blocks > 0) return;
  entry.last_owner = std::move(sent.mapped().keep);
  entry.expected_cleanup = std::move(expected_cleanup);
  entry.last_used = Clock::now();
  if (!sent.mapped().lingers) recall(entry.allocation.id);
  sweep_within(sweep_period);
}

void Exports::recall(std::uint64_t id) {
  auto entry = entries_.extract(id);
  entry.mapped().last_used = Clock::now();
  recalled_.insert(std::move(entry));
  ask_to_unmap_(id);
}

bool Exports::on_unmapped(std::uint64_t id) {
  const auto oldest = recalled_.lower_bound(id);
  if (oldest == recalled_.end() || oldest->first != id) return false;
  // First, so that the cleanup is queued while it is still expected.
  oldest->second.last_owner = nullptr;
  recalled_.erase(oldest);
  return true;
}

void Exports::sweep_within(Nanoseconds delay) {
  const TimePoint when = Clock::now() + delay;
  if (when < next_sweep_ && !loop_->closed()) loop_->start(*this, next_sweep_ = when);
}

void Exports::expire() noexcept {
  next_sweep_ = TimePoint::max();
  const TimePoint now = Clock::now();
  std::vector<std::uint64_t> due;
  for (const auto& [id, entry] : entries_) {
    if (entry.keeps_owner && entry.blocks > 0) continue;
    const bool is_due = entry.keeps_owner
                            ? now - entry.last_used >= linger || is_reclaimer_awaited()
                            : !driver().exists(entry.allocation);
    if (is_due) due.push_back(id);
    sweep_within(entry.keeps_owner ? sweep_period : existence_check_period);
  }
  for (const std::uint64_t id : due) recall(id);
  for (auto& [id, entry] : recalled_) {
    if (now - entry.last_used >= awaited_answer) entry.expected_cleanup = nullptr;
    if (entry.expected_cleanup) sweep_within(sweep_period);
  }
}

std::vector<std::shared_ptr<void>> Exports::end() {
  stop();
  ask_to_unmap_ = {};
  std::vector<std::shared_ptr<void>> kept;
  for (auto& [serial, block] : std::exchange(blocks_, {})) kept.push_back(std::move(block.keep));
  recalled_.merge(entries_);
  for (auto& [id, entry] : std::exchange(recalled_, {})) {
    if (entry.last_owner) kept.push_back(std::move(entry.last_owner));
  }
  return kept;
}

}  // namespace ferry::detail::gpu
