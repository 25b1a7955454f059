#pragma once

#include <deque>

#include "core/gpu/pool.hpp"
#include "transports/cuda/copier.hpp"
#include "transports/device_memory.hpp"

// The staged mover's two halves: pipelines between a GPU's memory and a link, through pinned
// memory.

namespace ferry::detail::gpu {

/// The most runs in one piece. One call of a `Loader` takes at most `piece_size` bytes.
inline constexpr std::size_t most_runs = 256;

/// Gives the bytes of `source` as host memory, a few pieces ahead of its reader.
class Unloader final : public StagedReader {
 public:
  /// Only the `from` and the size of each run count. None is empty.
  Unloader(Copier& copier, Slice source, std::vector<Run> runs, Wake wake);
  Unloader(Copier& copier, const Slice& source, Wake wake)
      : Unloader(copier, source, {{0, 0, source.bytes.size()}}, std::move(wake)) {}

  Result<Part> peek() override;
  void consume(std::size_t size) override;

 private:
  struct Piece {
    Slice memory;
    Copy copy;
  };

  void fill();

  Copier& copier_;
  Slice source_;
  std::vector<Run> runs_;
  std::size_t next_run_ = 0;
  Wake wake_;
  std::deque<Piece> pieces_;
  std::optional<Error> failure_;
};

/// Writes host bytes to GPU memory, gathering small ones. Its bytes are counted in the order taken.
class Loader : Immovable {
 public:
  Loader(Copier& copier, Wake wake) noexcept : copier_(copier), wake_(std::move(wake)) {}

  /// Where the bytes of the next `write` to `target` can be put ahead. Null after a failure.
  std::byte* room_for(const Slice& target, std::size_t size);
  /// `hold` is kept until they have landed. A failure shows in `advance`.
  void write(const Slice& target, std::size_t offset, Part bytes,
             const std::shared_ptr<void>& hold = {});

  /// Starts what was gathered, and notes what has landed.
  Result<void> advance();

  [[nodiscard]] std::uint64_t taken() const noexcept { return taken_; }
  [[nodiscard]] std::uint64_t landed() const noexcept { return landed_; }
  /// Whether its writer should wait for the GPU.
  [[nodiscard]] bool congested() const noexcept { return taken_ - landed_ >= 8 * piece_size; }

 private:
  void flush();

  Copier& copier_;
  Wake wake_;
  CopyOrder gathered_;  ///< Its `from` is the current piece.
  std::size_t used_ = 0;
  bool room_is_out_ = false;
  std::deque<std::pair<Copy, std::uint64_t>> copies_;  ///< Each with the count at its end.
  std::uint64_t taken_ = 0;
  std::uint64_t landed_ = 0;
  std::optional<Error> failure_;
};

}  // namespace ferry::detail::gpu
