#include "transports/chunk_mover.hpp"

#include <algorithm>

namespace ferry::detail {
namespace {

class ChunkSend final : public PieceSend {
 public:
  ChunkSend(MoverHost& host, const PieceOrder& order) noexcept
      : host_(host), message_(order.message), part_(order.memory.bytes), more_(order.more) {
    size_ = part_.size();
    for (const Part part : more_) size_ += part.size();
  }

  // An empty payload is sent as one empty chunk.
  Result<Step> advance(std::size_t& allowance) noexcept override {
    while (allowance > 0) {
      const std::uint64_t before = sent_;
      if (!send_chunk(allowance)) break;
      spend(allowance, std::max<std::size_t>(sent_ - before, 1));
      if (sent_ == size_) return Step::done;
    }
    return Step::pending;
  }

  [[nodiscard]] std::uint64_t progress() const noexcept override { return sent_; }
  [[nodiscard]] bool ends_with_chunk() const noexcept override { return true; }

 private:
  /// Gathers as many parts as fit into one frame. False if the link is full.
  bool send_chunk(std::size_t most) noexcept {
    const std::size_t limit = std::min({size_ - sent_, most, host_.link().chunk_size()});
    std::array<Part, most_parts> parts;
    Part part = part_;
    std::span<const Part> more = more_;
    std::size_t count = 0;
    std::size_t size = 0;
    while (size < limit && count < parts.size()) {
      if (part.empty()) {
        part = more.front();
        more = more.subspan(1);
      }
      const Part taken = parts[count++] = part.first(std::min(part.size(), limit - size));
      part = part.subspan(taken.size());
      size += taken.size();
    }
    const FrameHead head = make_head(FrameKind::chunk, message_, size);
    if (!host_.try_send_parts(head, std::span(parts).first(count))) return false;
    part_ = part;
    more_ = more;
    sent_ += size;
    return true;
  }

  MoverHost& host_;
  std::uint64_t message_;
  Part part_;  ///< What is left of the current part.
  std::span<const Part> more_;
  std::uint64_t size_;
  std::uint64_t sent_ = 0;
};

class ChunkMover final : public Mover {
 public:
  ChunkMover() noexcept : Mover({"chunks over the link", 0, Carries::host_memory}) {}

  std::unique_ptr<PieceSend> send_piece(PieceOrder& order) noexcept override {
    return std::make_unique<ChunkSend>(host(), order);
  }

  void describe(EndpointInfo& info) const override { info.mover = traits.name; }
};

}  // namespace

std::shared_ptr<Mover> make_chunk_mover() { return std::make_shared<ChunkMover>(); }

}  // namespace ferry::detail
