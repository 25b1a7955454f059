#pragma once

#include <cstdint>
#include <mutex>
#include <optional>
#include <unordered_map>

#include "core/config/settings.hpp"
#include "core/diagnostics/error.hpp"
#include "protocol/mailbox/lane.hpp"

// The limits on an endpoint's send queue.

namespace ferry::detail {

/// Replies, collectives and the end of the stream need no quota, because the application could not
/// retry them. Actor messages and calls' streams have limits of their own.
constexpr bool needs_quota(Tag tag) noexcept {
  return Spaces::of(tag) != Space::reply && tag != stream_end && !is_call_stream(tag) &&
         !is_for_collectives(tag.channel()) && tag.channel() != actor_channel;
}

/// Limits the number of an endpoint's unfinished sends, and the bytes that Ferry has copied for
/// them. A send counts from the call, on the caller's thread, so sends on their way to a busy
/// worker are limited too.
///
/// A few lanes must not starve the rest. Once the total is at the limit, any lane may still use a
/// sixteenth of the limit, until the total is twice the limit. Beyond that, a lane with no
/// unfinished send may still start one.
class SendQuota {
 public:
  static constexpr LaneId accesses{LaneId::Kind::access, 0};

  explicit SendQuota(const Settings& settings) noexcept
      : most_{settings.send_queue_length, settings.send_queue_bytes} {}

  /// Whether `lane` may start another send. With no `lane`, whether the total is below the limits.
  [[nodiscard]] bool has_room(std::optional<LaneId> lane) const noexcept {
    const std::lock_guard lock(mutex_);
    const auto found = lane ? lanes_.find(*lane) : lanes_.end();
    const Use own = found != lanes_.end() ? found->second : lane ? Use() : total_;
    return admits_first(own) || (admits(own.sends, total_.sends, most_.sends) &&
                                 admits(own.copied, total_.copied, most_.copied));
  }

  /// Counts one send, or fails with `queue_full`. The send that crosses the byte limit is still
  /// admitted, so that a send of any size is possible.
  Result<void> take(std::uint64_t copied, LaneId lane = accesses) {
    const std::lock_guard lock(mutex_);
    Use& own = use_of(lane);
    const bool too_large = copied > 0 && !admits(own.copied, total_.copied, most_.copied);
    const bool fits = !too_large && admits(own.sends, total_.sends, most_.sends);
    const bool is_first = admits_first(own) && copied <= largest_first;
    if (!fits && !is_first) {
      if (own.sends == 0) forget(lane);
      return too_large ? full("send_queue_bytes", most_.copied)
                       : full("send_queue_length", most_.sends);
    }
    for (Use* use : {&own, &total_}) *use = {use->sends + 1, use->copied + copied};
    return {};
  }

  void give_back(std::uint64_t copied, LaneId lane = accesses) noexcept {
    const std::lock_guard lock(mutex_);
    Use& own = use_of(lane);
    for (Use* use : {&own, &total_}) *use = {use->sends - 1, use->copied - copied};
    if (own.sends == 0 && lanes_.size() > empty_lanes_kept) forget(lane);
  }

 private:
  struct Use {
    std::uint64_t sends = 0;
    std::uint64_t copied = 0;
  };

  /// This many lanes keep their map entry while idle, so that their next send allocates nothing.
  static constexpr std::size_t empty_lanes_kept = 8;

  static constexpr std::uint64_t largest_first = std::uint64_t{64} << 10;

  Use& use_of(LaneId lane) {
    if (recent_ == nullptr || recent_->first != lane) recent_ = &*lanes_.try_emplace(lane).first;
    return recent_->second;
  }
  void forget(LaneId lane) noexcept {
    recent_ = nullptr;
    lanes_.erase(lane);
  }

  [[nodiscard]] bool admits_first(const Use& own) const noexcept {
    constexpr std::size_t most_lanes = 1024;
    return own.sends == 0 && lanes_.size() <= most_lanes;
  }

  static bool admits(std::uint64_t own, std::uint64_t total, std::uint64_t most) noexcept {
    return total < most || (own <= (most - 1) / 16 && total - most < most);
  }

  static Error full(std::string_view option, std::uint64_t limit) {
    return make_error(Errc::queue_full, "the queue is at its {} of {}; await writable()", option,
                      limit);
  }

  const Use most_;
  mutable std::mutex mutex_;
  Use total_;
  std::unordered_map<LaneId, Use> lanes_;
  std::pair<const LaneId, Use>* recent_ = nullptr;
};

}  // namespace ferry::detail
