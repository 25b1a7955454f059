#include "transports/cuda/staging.hpp"

#include "core/memory/buffer.hpp"

namespace ferry::detail::gpu {
namespace {

constexpr std::size_t pieces_ahead = 4;

Result<Slice> piece_for(const Slice& memory, std::size_t size) {
  return allocate_piece(size, place_of(memory).device);
}

}  // namespace

Unloader::Unloader(Copier& copier, Slice source, std::vector<Run> runs, Wake wake)
    : copier_(copier), source_(std::move(source)), runs_(std::move(runs)), wake_(std::move(wake)) {
  fill();
}

void Unloader::fill() {
  while (!failure_ && pieces_.size() < pieces_ahead && next_run_ < runs_.size()) {
    CopyOrder order{{}, source_, {}, {}};
    std::size_t size = 0;
    while (next_run_ < runs_.size() && size < piece_size && order.runs.size() < most_runs) {
      Run& rest = runs_[next_run_];
      const std::size_t part = std::min(rest.size, piece_size - size);
      order.runs.push_back({size, rest.from, part});
      size += part;
      rest.from += part;
      rest.size -= part;
      if (rest.size == 0) ++next_run_;
    }
    // Few sizes, so that the pool has them.
    const auto memory =
        piece_for(source_, size <= largest_inline_body ? largest_inline_body : piece_size);
    if (!memory) {
      failure_ = memory.error();
      return;
    }
    const Slice piece = order.to = memory->part(0, size);
    pieces_.push_back({piece, copier_.start(std::move(order), wake_)});
  }
}

Result<Part> Unloader::peek() {
  if (failure_) return *failure_;
  FERRY_TRY(const bool done, pieces_.front().copy.poll());
  return done ? Part(pieces_.front().memory.bytes) : Part();
}

void Unloader::consume(std::size_t size) {
  std::span<std::byte>& rest = pieces_.front().memory.bytes;
  rest = rest.subspan(size);
  if (!rest.empty()) return;
  pieces_.pop_front();
  fill();
}

std::byte* Loader::room_for(const Slice& target, std::size_t size) {
  if (!failure_ && gathered_.from.bytes.size() - used_ < size) {
    flush();
    used_ = 0;
    auto memory = piece_for(target, std::max(size, piece_size));
    gathered_.from = memory ? std::move(*memory) : Slice();
    if (!memory) failure_ = memory.error();
  }
  room_is_out_ = true;
  wake_();
  return failure_ ? nullptr : gathered_.from.bytes.data() + used_;
}

void Loader::write(const Slice& target, std::size_t offset, Part bytes,
                   const std::shared_ptr<void>& hold) {
  std::byte* room = bytes.empty() ? nullptr : room_for(target, bytes.size());
  room_is_out_ = false;
  if (room == nullptr) return;
  if (room != bytes.data()) copy_bytes(room, bytes);
  std::vector<Run>& runs = gathered_.runs;
  if (gathered_.to.bytes.data() != target.bytes.data() ||
      gathered_.to.bytes.size() != target.bytes.size() || gathered_.hold != hold ||
      runs.size() == most_runs) {
    flush();
    gathered_.to = target;
    gathered_.hold = hold;
  }
  if (!runs.empty() && runs.back().to + runs.back().size == offset &&
      runs.back().from + runs.back().size == used_) {
    runs.back().size += bytes.size();
  } else {
    runs.push_back({offset, used_, bytes.size()});
  }
  used_ += bytes.size();
  taken_ += bytes.size();
}

void Loader::flush() {
  if (gathered_.runs.empty()) return;
  const Slice piece = gathered_.from;
  copies_.emplace_back(copier_.start(std::exchange(gathered_, {}), wake_), taken_);
  gathered_.from = piece;
}

Result<void> Loader::advance() {
  flush();
  for (; !copies_.empty(); copies_.pop_front()) {
    FERRY_TRY(const bool done, copies_.front().first.poll());
    if (!done) break;
    landed_ = copies_.front().second;
  }
  if (copies_.empty() && !room_is_out_) {
    gathered_ = {};
    used_ = 0;
  }
  if (failure_) return *failure_;
  return {};
}

}  // namespace ferry::detail::gpu
