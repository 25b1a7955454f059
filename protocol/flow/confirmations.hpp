#pragma once

#include <algorithm>
#include <cstdint>

#include "protocol/flow/outgoing.hpp"

namespace ferry::detail {

/// Counts the messages that the peer has not confirmed, so that their loss can be reported.
///
/// A call is not among them: its caller gets the reply or an error. Nor is a reply, whose loss its
/// caller sees, unless a close gave up waiting for it. Nor is a message of a collective or of a
/// call's stream, whose loss fails that collective or call.
class Confirmations {
 public:
  void on_send(Tag tag) noexcept {
    ++sent_;
    if (is_own(tag)) [[unlikely]] {
      ++own_;
    }
  }
  void on_call() noexcept {
    ++sent_;
    ++calls_;
  }
  void on_reply() noexcept {
    ++sent_;
    ++replies_;
  }

  void on_sent(const Contents& message) noexcept {
    on_send(message.tag);
    if (message.call != 0) ++calls_;
    if (Spaces::of(message.tag) == Space::reply) ++replies_;
  }

  /// The message that was just sent is Ferry's own, so its loss is none of the application's.
  void on_own_message() noexcept { ++own_; }

  /// For a message that will not arrive, and whose sender has been told.
  void on_withdrawn(const Contents& message) noexcept {
    --sent_;
    if (is_own(message.tag)) --own_;
    if (message.call != 0) --calls_;
    if (Spaces::of(message.tag) == Space::reply) --replies_;
  }

  /// The peer says only how many have arrived in all. What is missing could be of any kind.
  void on_arrived(std::uint64_t count) noexcept {
    arrived_ = count;
    confirmed_sends_ = std::max(confirmed_sends_, sends() - std::min(sends(), missing()));
    confirmed_replies_ = std::max(confirmed_replies_, replies_ - std::min(replies_, missing()));
  }

  [[nodiscard]] std::uint64_t unconfirmed(bool with_replies) const noexcept {
    const std::uint64_t replies = replies_ - std::min(replies_, confirmed_replies_);
    return std::min(missing(),
                    sends() - std::min(sends(), confirmed_sends_) + (with_replies ? replies : 0));
  }

 private:
  static bool is_own(Tag tag) noexcept {
    return tag.channel() != Channel() && (is_for_collectives(tag.channel()) || is_call_stream(tag));
  }

  [[nodiscard]] std::uint64_t sends() const noexcept { return sent_ - calls_ - replies_ - own_; }
  [[nodiscard]] std::uint64_t missing() const noexcept { return sent_ - std::min(sent_, arrived_); }

  std::uint64_t sent_ = 0;
  std::uint64_t calls_ = 0;
  std::uint64_t replies_ = 0;
  std::uint64_t own_ = 0;
  std::uint64_t arrived_ = 0;
  std::uint64_t confirmed_sends_ = 0;
  std::uint64_t confirmed_replies_ = 0;
};

}  // namespace ferry::detail
