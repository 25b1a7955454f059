// The part of a responder that reads a region in GPU memory, and updates its words.

#include <cstring>

#include "core/gpu/pool.hpp"
#include "protocol/rma/responder.hpp"

namespace ferry::detail {

// So that the ranges of a batch do not each wait for the GPU in turn.
void Responder::unload_ahead() noexcept {
  constexpr std::size_t most_bytes = std::size_t{4} << 20;
  std::size_t bytes = 0;
  for (Answer& next : answers_) {
    if (bytes >= most_bytes || next.kind == FrameKind::atomic) return;
    if (next.grant && next.grant->region->is_on_device()) next_bytes(next);
    bytes += std::max(next.memory.size(), largest_inline_body);
  }
}

// Empty if they have not left the GPU yet.
Part Responder::next_bytes(Answer& next) noexcept {
  gpu::Peer& peer = host_.gpu();
  if (!next.gpu) next.gpu = std::make_unique<GpuWork>();
  std::optional<gpu::Unloader>& unloader = next.gpu->unloader;
  if (!unloader) {
    unloader.emplace(peer.copier, next.grant->region->device_memory(next.memory), peer.signal);
    peer.count_staged(next.memory.size());
  }
  const auto ready = unloader->peek();
  if (!ready) peer.fail(ready.error());
  return ready ? *ready : Part();
}

// The word is copied out, changed and copied back, under a lock that all peers of the region share.
// Gives what it held, once that is over.
Result<std::optional<std::uint64_t>> Responder::perform_on_gpu(Answer& next) noexcept {
  gpu::Peer& peer = host_.gpu();
  ServedRegion& region = *next.grant->region;
  const Slice place = region.device_memory(next.memory);
  const std::vector<gpu::Run> whole{{0, 0, next.memory.size()}};
  if (!next.gpu) {
    if (!region.word_lock.expired()) {
      peer.signal();
      return std::nullopt;
    }
    FERRY_TRY(Slice word, gpu::allocate(sizeof(std::uint64_t), gpu::place_of(place).device,
                                        MemoryKind::pinned));
    next.gpu = std::make_unique<GpuWork>();
    region.word_lock = next.gpu->lock = std::make_shared<std::shared_ptr<IssuedKey>>(next.grant);
    next.gpu->copy = peer.copier.start({word, place, whole, {}}, peer.signal);
    next.gpu->word = std::move(word);
  }
  GpuWork& work = *next.gpu;
  while (true) {
    FERRY_TRY(const bool done, work.copy.poll());
    if (!done) return std::nullopt;
    if (work.before) return std::exchange(next.gpu, nullptr)->before;
    work.before = perform(next.atomic, work.word.bytes.data());
    work.copy = peer.copier.start({place, work.word, whole, work.lock}, peer.signal);
  }
}

}  // namespace ferry::detail
