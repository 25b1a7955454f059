#pragma once

#include "protocol/wire.hpp"

namespace ferry::detail {

/// Where a payload goes at its receiver.
struct Destined {
  RemoteKey key;                           ///< If the link can write it in place.
  std::optional<gpu::Capabilities> reach;  ///< If it is on a GPU.
};

/// Sends a payload that was fetched and needs more than chunks. A piece in GPU memory waits for its
/// marks, and is lent if it can be. A large piece is written in place if the link can. The rest is
/// staged, or goes in chunks as it is. The last frame is always a chunk, so that the receiver knows
/// that every loan still stood when it had been copied.
class RendezvousSend : Immovable {
 public:
  RendezvousSend(Wire& wire, SessionHost& host, std::uint64_t number, std::vector<Slice> pieces,
                 const Destined& destined) noexcept
      : wire_(wire),
        host_(host),
        number_(number),
        all_(std::move(pieces)),
        pieces_(all_),
        destined_(destined) {}

  /// Sends up to `allowance` bytes, and takes them off that. True once it has sent all.
  Result<bool> advance(std::size_t& allowance, bool may_stage);

  /// False if nothing is on loan.
  [[nodiscard]] bool on_copied(bool success);

  [[nodiscard]] bool has_begun() const noexcept { return begun_; }
  [[nodiscard]] bool is_staging() const noexcept { return unloader_.has_value(); }

 private:
  enum class Stage : std::uint8_t { fresh, waiting, lent, to_send, placing, sending };

  Result<bool> prepare(const Slice& piece);
  void choose_way(const Slice& piece);
  bool place(const Slice& piece);
  Result<bool> send(const Slice& piece, std::size_t& allowance);
  void next_piece() noexcept;

  Wire& wire_;
  SessionHost& host_;
  std::uint64_t number_;
  std::vector<Slice> all_;
  std::span<const Slice> pieces_;  ///< What is left.
  Destined destined_;

  Stage stage_ = Stage::fresh;
  std::uint64_t offset_ = 0;  ///< Of the first piece, in the payload.
  std::size_t sent_ = 0;      ///< Of the first piece.
  gpu::Copy readiness_;
  gpu::Peer::Lent lent_;
  std::string_view why_staged_;
  std::optional<gpu::Unloader> unloader_;
  std::vector<std::shared_ptr<Registration>> pinned_;
  std::uint64_t placed_up_to_ = 0;  ///< The link's count behind the last write.
  bool begun_ = false;
  bool ends_with_chunk_ = false;
};

}  // namespace ferry::detail
