#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <utility>

#include "core/memory/buffer.hpp"
#include "ferry/error.hpp"

namespace ferry::detail {

/// The start of every frame. A link reads only `size`, the length of the body behind it, and keeps
/// kind 0 for itself.
struct FrameHead {
  std::uint32_t size : 24;
  std::uint32_t kind : 8;
  std::uint32_t channel;
  std::uint64_t word;
};
static_assert(sizeof(FrameHead) == 16);

/// The largest body that a link must be able to deliver without a landing place.
inline constexpr std::size_t largest_inline_body = std::size_t{64} << 10;

/// A piece of a frame's body or of a payload, and the most pieces that one frame may have.
using Part = std::span<const std::byte>;
inline constexpr std::size_t most_parts = 128;

/// Copies the parts one behind the other.
inline void copy_bytes(std::byte* target, std::span<const Part> parts) noexcept {
  for (const Part part : parts) copy_bytes(std::exchange(target, target + part.size()), part);
}

/// Where the protocol's frames go.
class FrameWriter {
 public:
  /// Takes the whole frame, keeping no pointer to it, or none of it. After a refusal the sink gets
  /// `on_writable` or `on_broken`. It never calls the sink from here.
  virtual bool send(FrameHead head, std::span<const std::byte> body) noexcept = 0;

  /// The same, for a body in several places.
  virtual bool send_parts(FrameHead head, std::span<const Part> parts) noexcept = 0;

  /// A quicker `send` for a frame that may wait for the end of the turn. It works only while the
  /// link is gathering a batch that has room for it. If it returns false, use `send`.
  [[gnu::always_inline]] bool append(FrameHead head, Part body) noexcept {
    std::byte* place = append(head);
    if (place != nullptr) copy_bytes(place, body);
    return place != nullptr;
  }

  /// The same, but the caller writes the body, to the place that this returns, at once.
  [[gnu::always_inline]] std::byte* append(FrameHead head) noexcept {
    const std::size_t size = sizeof head + head.size;
    if (size > batch_room_.size()) return nullptr;
    std::byte* frame = std::exchange(batch_room_, batch_room_.subspan(size)).data();
    std::memcpy(frame, &head, sizeof head);
    return frame + sizeof head;
  }

  /// Lets the small frames of this turn wait for its end, the first one too.
  virtual void gather() noexcept {}

  /// The largest payload worth sending without asking, and the best size for a piece of a larger.
  [[nodiscard]] virtual std::size_t eager_limit() const noexcept = 0;
  [[nodiscard]] virtual std::size_t chunk_size() const noexcept = 0;

  /// If a body is landing within `from`, has the rest of it land at the same offset from `to`.
  virtual void move_landing_place(std::span<const std::byte> /*from*/, std::byte* /*to*/) noexcept {
  }

  /// Whether the peer is on this host, and may be able to open this side's shared memory.
  [[nodiscard]] virtual bool shares_files() const noexcept { return false; }

  /// Whether every frame that it took would survive the link being closed now.
  [[nodiscard]] virtual bool all_written() noexcept = 0;

 protected:
  ~FrameWriter() = default;

  /// Has `append` put frames into `room`, one behind the other, until `end_batch`.
  void begin_batch(std::span<std::byte> room) noexcept {
    batch_room_ = room;
    batch_capacity_ = room.size();
  }

  /// Returns how many bytes were appended.
  std::size_t end_batch() noexcept {
    return std::exchange(batch_capacity_, 0) - std::exchange(batch_room_, {}).size();
  }

 private:
  std::span<std::byte> batch_room_;
  std::size_t batch_capacity_ = 0;
};

/// Where a link's frames and news go. It may close the link from any of these, but not destroy it.
class FrameSink {
 public:
  /// `body` is valid during the call, and a peer may still be able to change it: read it once.
  /// Returning false asks the link to keep further frames for the next turn.
  virtual bool on_frame(const FrameHead& head, std::span<const std::byte> body) noexcept = 0;

  /// Where the body of a frame that has begun to arrive belongs, or null. A link that uses the
  /// place passes it to `on_frame` next, unless it is closed first.
  virtual std::byte* landing_place(const FrameHead& head) noexcept = 0;

  virtual void on_writable() noexcept = 0;

  /// Called once, after every frame that did arrive.
  virtual void on_broken(const Error& cause) noexcept = 0;

 protected:
  ~FrameSink() = default;
};

}  // namespace ferry::detail
