#include "transports/verbs/send_queue.hpp"

#include <cstring>

namespace ferry::detail::verbs {

SendQueue::SendQueue(const QueuePair& pair, OwnMemory ring)
    : ring_(std::move(ring)),
      largest_inline_(pair.largest_inline),
      entries_(std::bit_floor(pair.depth)) {}

std::uint64_t SendQueue::next_start() const noexcept {
  const std::size_t to_end = ring_size - ring_used_ % ring_size;
  return to_end < slot_size ? ring_used_ + to_end : ring_used_;
}

bool SendQueue::has_room() const noexcept {
  return added_ - completed_ < entries_.size() &&
         next_start() + slot_size - ring_freed_ <= ring_size;
}

std::span<std::byte> SendQueue::room() noexcept {
  return ring_.buffer.bytes().subspan(next_start() % ring_size, slot_size);
}

ibv_send_wr& SendQueue::add_from_ring(ibv_wr_opcode opcode, std::size_t size,
                                      std::byte* answer) noexcept {
  const Part bytes = room().first(size);
  // An atomic's answer has to be aligned.
  ring_used_ = next_start() + (size + 15) / 16 * 16;
  ibv_send_wr& request = add(opcode, bytes, ring_.region->local_key());
  entry(added_ - 1).answer = answer;
  if ((opcode == IBV_WR_SEND_WITH_IMM || opcode == IBV_WR_RDMA_WRITE) && size <= largest_inline_)
    request.send_flags |= IBV_SEND_INLINE;
  return request;
}

ibv_send_wr& SendQueue::add(ibv_wr_opcode opcode, Part memory, std::uint32_t key) noexcept {
  Entry& next = entry(added_);
  next = {{},
          {std::bit_cast<std::uintptr_t>(memory.data()), static_cast<std::uint32_t>(memory.size()),
           key},
          ring_used_,
          nullptr};
  next.request.wr_id = ++added_ << 1 | 1;
  next.request.opcode = opcode;
  next.request.sg_list = &next.place;
  next.request.num_sge = memory.empty() ? 0 : 1;
  // Often enough that a full queue or ring always has a completion coming.
  if (added_ - signalled_ >= entries_.size() / 4 || ring_used_ - ring_signalled_ >= ring_size / 4)
    signal_last();
  return next.request;
}

void SendQueue::signal_last() noexcept {
  entry(added_ - 1).request.send_flags |= IBV_SEND_SIGNALED;
  signalled_ = added_;
  ring_signalled_ = ring_used_;
}

int SendQueue::post(ibv_qp& pair) noexcept {
  if (posted_ == added_) return 0;
  if (std::exchange(wants_completion_, false)) signal_last();
  for (std::uint64_t number = posted_; number + 1 < added_; ++number)
    entry(number).request.next = &entry(number + 1).request;
  ibv_send_wr* refused = nullptr;
  return ibv_post_send(&pair, &entry(std::exchange(posted_, added_)).request, &refused);
}

void SendQueue::on_completion(std::uint64_t id) noexcept {
  for (; completed_ < id >> 1; ++completed_) {
    const Entry& done = entry(completed_);
    if (done.answer != nullptr)
      std::memcpy(done.answer,
                  std::bit_cast<const void*>(static_cast<std::uintptr_t>(done.place.addr)),
                  done.place.length);
    ring_freed_ = done.ring_end;
  }
}

}  // namespace ferry::detail::verbs
