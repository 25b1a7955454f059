#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "ferry/detail/list.hpp"
#include "ferry/result.hpp"

// The streams that `hold_stream` holds, for the whole process. Every call works from any thread.
//
// The driver's frees, allocations and opens can wait for all streams, and a free blocks other
// threads' calls meanwhile. A held stream waits for a worker, so that would be a deadlock. Ferry
// therefore makes such a call only under a `Permit`, and no stream is held while one exists.

namespace ferry::detail::gpu {

class Permit {
 public:
  /// Empty while a stream is held.
  static std::optional<Permit> request();

  /// The same, but only a worker is refused. Another thread may as well wait for the stream.
  static Result<std::optional<Permit>> request_to(std::string_view action);

 private:
  struct Release {
    void operator()(void* registry) const noexcept;
  };
  explicit Permit(void* registry) noexcept : registry_(registry) {}

  std::unique_ptr<void, Release> registry_;
};

/// One held stream, which waits until a word in pinned memory reaches `value()`.
class Hold : Immovable {
 public:
  /// The size of the pinned memory that `begin` needs.
  static constexpr std::size_t most_at_once = 16384;

  /// Waits for the permits that exist. `words` is always the same memory, which starts as zeros.
  static Result<std::unique_ptr<Hold>> begin(std::uint32_t* words);

  Hold(std::uint32_t* word, std::uint32_t value) noexcept : word_(word), value_(value) {}
  ~Hold() { static_cast<void>(release()); }

  [[nodiscard]] const std::uint32_t* word() const noexcept { return word_; }
  [[nodiscard]] std::uint32_t value() const noexcept { return value_; }

  /// Lets the stream go on. False if that had to be done earlier, to end a deadlock.
  [[nodiscard]] bool release() noexcept;

 private:
  friend class HoldRegistry;

  std::uint32_t* word_;
  std::uint32_t value_;
  bool was_broken_ = false;
};

/// Marks a call that should return at once. If one has not after two seconds in which a stream was
/// held, the application has synchronised the GPU behind that stream, and all holds are broken.
class WatchedCall : Immovable {
 public:
  WatchedCall() noexcept;
  ~WatchedCall();
};

}  // namespace ferry::detail::gpu
