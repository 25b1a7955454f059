#pragma once

#include "protocol/wire.hpp"
#include "transports/movers.hpp"

namespace ferry::detail {

/// Sends a fetched payload piece by piece, each by the first mover that accepts it. The first piece
/// in device memory waits for the application's work on all of them.
///
/// The last frame is always a chunk. It tells the receiver that the sender still had its memory
/// when the last piece was pulled.
class RendezvousSend : Immovable {
 public:
  RendezvousSend(Wire& wire, Movers& movers, std::uint64_t number, std::vector<Slice> pieces,
                 const TargetDescriptor& target) noexcept
      : wire_(wire),
        movers_(movers),
        number_(number),
        pieces_(std::move(pieces)),
        target_(target) {}

  /// Sends up to `allowance` bytes, and takes them off that. True once its memory is free again.
  Result<bool> advance(std::size_t& allowance);

  /// False if no piece is on offer.
  [[nodiscard]] bool on_copied(bool success) { return send_ && send_->on_copied(success); }

  [[nodiscard]] bool has_begun() const noexcept { return begun_ || (send_ && send_->has_begun()); }

  /// Whether it could be destroyed now, with no mover left using its memory.
  [[nodiscard]] bool can_stop() const noexcept {
    return issued_.empty() && (!send_ || send_->can_stop());
  }

  [[nodiscard]] std::uint64_t progress() const noexcept {
    return offset_ + (send_ ? send_->progress() : 0);
  }

 private:
  Result<bool> advance_piece(const Slice& piece, std::size_t& allowance);
  Result<bool> is_ready(const Slice& piece, std::size_t& allowance);

  Wire& wire_;
  Movers& movers_;
  std::uint64_t number_;
  std::vector<Slice> pieces_;
  TargetDescriptor target_;

  // The piece that is being sent.
  std::size_t index_ = 0;
  std::uint64_t offset_ = 0;
  std::size_t sent_along_ = 0;    ///< Later pieces that its mover has sent too.
  const Mover* mover_ = nullptr;  ///< The last one that accepted it.
  std::unique_ptr<PieceSend> send_;

  std::vector<std::unique_ptr<PieceSend>>
      issued_;  ///< Earlier pieces whose memory is still in use.
  std::unique_ptr<Move> readiness_;
  bool is_ready_ = false;
  bool begun_ = false;
  bool ends_with_chunk_ = false;
};

}  // namespace ferry::detail
