#pragma once

#include <atomic>
#include <cstdint>

#include "actors/mailbox/label.hpp"
#include "core/error.hpp"
#include "core/settings.hpp"

namespace ferry::detail {

/// Replies, barriers and the stream's end need no quota: nobody could try them again. Actor
/// messages have a bound of their own.
constexpr bool needs_quota(Tag tag) noexcept {
  return Spaces::of(tag) != Space::reply && tag != stream_end && tag.channel() != barrier_channel &&
         tag.channel() != actor_channel;
}

/// Bounds an endpoint's unfinished sends. It counts from the call, on the caller's thread, so that
/// sends on their way to a busy worker are bounded too.
class SendQuota {
 public:
  explicit SendQuota(const Settings& settings) noexcept
      : most_sends_(settings.send_queue_length), most_copied_(settings.send_queue_bytes) {}

  [[nodiscard]] bool has_room() const noexcept {
    return sends_ < most_sends_ && copied_ < most_copied_;
  }

  /// The send that crosses the byte limit is admitted, so that one of any size can go.
  Result<void> take(std::uint64_t copied) {
    if (copied > 0 && copied_ >= most_copied_) return full("send_queue_bytes", most_copied_);
    std::uint64_t sends = sends_;
    do {
      if (sends >= most_sends_) return full("send_queue_length", most_sends_);
    } while (!sends_.compare_exchange_weak(sends, sends + 1));
    if (copied > 0) copied_ += copied;
    return {};
  }

  void give_back(std::uint64_t copied) noexcept {
    if (copied > 0) copied_ -= copied;
    --sends_;
  }

 private:
  static Error full(std::string_view option, std::uint64_t limit) {
    return make_error(Errc::queue_full, "the queue is at its {} of {}; await writable()", option,
                      limit);
  }

  std::uint64_t most_sends_;
  std::uint64_t most_copied_;
  std::atomic<std::uint64_t> sends_{0};
  std::atomic<std::uint64_t> copied_{0};
};

}  // namespace ferry::detail
