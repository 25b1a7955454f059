#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <cstdint>
#include <span>

#include "core/memory/buffer.hpp"
#include "transports/frame.hpp"

// A ring of records in shared memory, for one writer and one reader. A record starts on a cache
// line with a stamp, followed by the frame's head and body. The stamp is the record's position in
// the stream plus one, and is written last. The reader polls the stamp itself, so a small frame
// costs one cache line. A record of kind 0 with a body is a batch: its body is several frames, with
// nothing between them. Without a body it is padding up to the end of the ring.

namespace ferry::detail::shm {

class RingView {
 public:
  explicit RingView(std::span<std::byte> memory) noexcept : memory_(memory) {}

  /// Small enough that a writer always finds room once the reader has caught up.
  [[nodiscard]] std::size_t largest_body() const noexcept { return memory_.size() / 4; }

 protected:
  static constexpr std::size_t line = 64;
  static constexpr std::size_t body_offset = sizeof(std::uint64_t) + sizeof(FrameHead);
  static constexpr std::size_t look_ahead = 8 * line;
  using HeadWords = std::array<std::uint64_t, 2>;

  static constexpr std::size_t record_size(std::size_t body) noexcept {
    return (body_offset + body + line - 1) & ~(line - 1);
  }

  [[nodiscard]] std::size_t capacity() const noexcept { return memory_.size(); }
  [[nodiscard]] std::size_t to_end() const noexcept {
    return capacity() - (position_ & (capacity() - 1));
  }
  [[nodiscard]] std::byte* at(std::uint64_t position) const noexcept {
    return memory_.data() + (position & (capacity() - 1));
  }

  /// Word 0 of a record is its stamp; 1 and 2 are its head.
  static std::atomic_ref<std::uint64_t> word(std::byte* record, std::size_t index) noexcept {
    return std::atomic_ref(reinterpret_cast<std::uint64_t*>(record)[index]);
  }

  std::uint64_t position_ = 0;

 private:
  std::span<std::byte> memory_;
};

class RingWriter : public RingView {
 public:
  RingWriter(std::span<std::byte> memory, const std::atomic<std::uint64_t>& consumed) noexcept
      : RingView(memory), consumed_(consumed), limit_(capacity()) {}

  /// Appends a frame. Returns false if the ring has no room for it.
  bool write(FrameHead head, Part body) noexcept {
    return write(head, body.size(), [body](std::byte* place) {
      body.size() < smallest_copied_at_once ? copy_bytes(place, body) : copy_at_once(place, body);
    });
  }
  bool write(FrameHead head, std::span<const Part> parts) noexcept {
    return write(head, head.size, [parts](std::byte* place) { copy_bytes(place, parts); });
  }

  /// Room for the body of a batch whose record has at most `most` bytes. It may be empty. Nothing
  /// else may be written before `publish_batch`.
  std::span<std::byte> room_for_batch(std::size_t most) noexcept {
    const std::uint64_t free = limit_ - std::min(limit_, position_ + line);
    const std::size_t size = std::min<std::uint64_t>({free, to_end(), most}) & ~(line - 1);
    if (size == 0) return {};
    return {at(position_) + body_offset, size - body_offset};
  }

  /// `size` is not 0.
  void publish_batch(std::size_t size) noexcept {
    publish({static_cast<std::uint32_t>(size) & 0xff'ffffU, 0, 0, 0}, record_size(size));
    // Another is likely to follow.
    const std::uint64_t end = std::min(position_ + 2 * size, limit_);
    for (std::uint64_t next = position_ + line; next < end; next += line)
      prefetch_for_writing(at(next));
  }

  /// Whether the last frame that was refused would fit now. The reader's position need not be
  /// validated: a false one corrupts only the data that this reader gets.
  bool has_room() noexcept {
    limit_ = consumed_.load(std::memory_order_acquire) + capacity();
    return needed_ <= limit_;
  }

  [[nodiscard]] std::uint64_t written() const noexcept { return position_; }

  /// The free part of the ring, as two spans because it may wrap around. The caller may zero it.
  std::array<std::span<std::byte>, 2> unused() noexcept {
    has_room();
    const std::size_t size = std::min<std::uint64_t>(limit_ - position_, capacity());
    const std::size_t first = std::min(size, to_end());
    return {std::span(at(position_), first), std::span(at(0), size - first)};
  }

 private:
  /// From this size, one `memcpy` beats `copy_bytes`: the processor then overwrites the cache lines
  /// without first fetching them from the reader. That is several times as fast between cores that
  /// share no cache.
  static constexpr std::size_t smallest_copied_at_once = std::size_t{48} << 10;

  [[gnu::noinline]] static void copy_at_once(std::byte* place, Part body) noexcept {
    std::memcpy(place, body.data(), body.size());
  }

  template <class Fill>
  bool write(FrameHead head, std::size_t body_size, Fill fill) noexcept {
    const std::size_t size = record_size(body_size);
    const std::size_t padding = size > to_end() ? to_end() : 0;
    // Keep one more cache line free, because `publish` may clear the next record's stamp.
    needed_ = position_ + padding + size + line;
    if (needed_ > limit_ && !has_room()) return false;
    if (padding > 0) publish({}, padding);
    fill(at(position_) + body_offset);
    publish(head, size);
    return true;
  }

  static void prefetch_for_writing(const std::byte* address) noexcept {
#if defined(__x86_64__)
    // `__builtin_prefetch` gives a read prefetch unless the whole build targets newer processors.
    asm("prefetchw %0" : : "m"(*address));
#else
    __builtin_prefetch(address, 1);
#endif
  }

  void publish(FrameHead head, std::size_t size) noexcept {
    std::byte* record = at(position_);
    const std::uint64_t next = position_ + size;
    // Clear the next stamp if the previous lap left payload bytes there, which could look valid.
    if (next < payloads_until_) word(at(next), 0).store(0, std::memory_order_relaxed);
    if (size > line || head.kind == 0) payloads_until_ = next + capacity();
    const auto words = std::bit_cast<HeadWords>(head);
    word(record, 1).store(words[0], std::memory_order_relaxed);
    word(record, 2).store(words[1], std::memory_order_relaxed);
    word(record, 0).store(position_ + 1, std::memory_order_release);
    position_ = next;
    if (next + look_ahead < limit_) prefetch_for_writing(at(next + look_ahead));
  }

  const std::atomic<std::uint64_t>& consumed_;
  std::uint64_t limit_;
  std::uint64_t needed_ = 0;
  std::uint64_t payloads_until_ = 0;
};

class RingReader : public RingView {
 public:
  enum class Next : std::uint8_t { nothing, frames, corrupt };

  RingReader(std::span<std::byte> memory, std::atomic<std::uint64_t>& consumed) noexcept
      : RingView(memory), consumed_(consumed) {}

  [[nodiscard]] bool has_record() const noexcept {
    return word(at(position_), 0).load(std::memory_order_acquire) == position_ + 1;
  }

  /// Takes the next record, and gives its frames. They stay in the ring until `release` is called,
  /// and their heads are not checked. A corrupt record is not taken.
  Next read(Part& frames) noexcept {
    while (has_record()) {
      std::byte* record = at(position_);
      const auto head =
          std::bit_cast<FrameHead>(HeadWords{word(record, 1).load(std::memory_order_relaxed), 0});
      if (head.kind == 0 && head.size == 0) {
        if (to_end() == capacity()) return Next::corrupt;
        position_ += to_end();
        continue;
      }
      if (record_size(head.size) > to_end()) return Next::corrupt;
      const std::size_t own_head = head.kind == 0 ? 0 : sizeof head;
      frames = {record + body_offset - own_head, own_head + head.size};
      position_ += record_size(head.size);
      return Next::frames;
    }
    return Next::nothing;
  }

  /// Call it only when the reader lags behind the writer. Otherwise the prefetch would take cache
  /// lines away from the writer while it fills them.
  void prefetch() const noexcept { __builtin_prefetch(at(position_ + look_ahead / 2)); }

  /// For a reader that is about to poll for the next record.
  void prefetch_stamp() const noexcept { __builtin_prefetch(at(position_)); }

  /// Publishes the reader's position once it has advanced by an eighth of the ring, which frees
  /// that room for the writer. Returns whether it did.
  bool release() noexcept { return position_ - released_ >= capacity() / 8 && release_all(); }

  bool release_all() noexcept {
    if (std::exchange(released_, position_) == position_) return false;
    consumed_.store(released_, std::memory_order_release);
    return true;
  }

  /// The most frames that the ring can hold.
  [[nodiscard]] std::size_t most_frames() const noexcept { return capacity() / sizeof(FrameHead); }

 private:
  std::atomic<std::uint64_t>& consumed_;
  std::uint64_t released_ = 0;
};

}  // namespace ferry::detail::shm
