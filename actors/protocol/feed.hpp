#pragma once

#include "actors/protocol/wire.hpp"

namespace ferry::detail {

/// Sends a payload that has pieces in GPU memory, once it was fetched. Each such piece waits for
/// its marks, and is then lent or staged. The last frame is always a chunk, so that the receiver
/// knows that every loan still stood when it had been copied.
class Feed : Immovable {
 public:
  /// `reach` is the receiver's, if its target is on a GPU.
  Feed(Wire& wire, gpu::Peer& peer, std::uint64_t number, std::span<const Slice> pieces,
       const std::optional<gpu::Reach>& reach) noexcept
      : wire_(wire), peer_(peer), number_(number), pieces_(pieces), reach_(reach) {}

  /// Sends up to `allowance` bytes, and takes them off that. True once it has sent all.
  Result<bool> advance(std::size_t& allowance, bool may_stage);

  /// False if nothing is on loan.
  [[nodiscard]] bool on_copied(bool success);

  [[nodiscard]] bool has_begun() const noexcept { return begun_; }
  [[nodiscard]] bool is_staging() const noexcept { return unloader_.has_value(); }

 private:
  enum class Stage : std::uint8_t { fresh, waiting, lent, to_stage, sending };

  Result<bool> prepare(const Slice& piece);
  Result<bool> send(const Slice& piece, std::size_t& allowance);
  void next_piece() noexcept;

  Wire& wire_;
  gpu::Peer& peer_;
  std::uint64_t number_;
  std::span<const Slice> pieces_;  ///< What is left.
  std::optional<gpu::Reach> reach_;

  Stage stage_ = Stage::fresh;
  std::size_t sent_ = 0;  ///< Of the first piece.
  gpu::Copy readiness_;
  gpu::Peer::Lent lent_;
  std::optional<gpu::Unloader> unloader_;
  bool begun_ = false;
  bool ends_with_chunk_ = false;
};

}  // namespace ferry::detail
