#pragma once

#include <array>
#include <deque>

#include "core/diagnostics/error.hpp"
#include "core/memory/buffer.hpp"
#include "core/memory/fields.hpp"
#include "protocol/frames.hpp"
#include "protocol/session_host.hpp"

namespace ferry::detail {

/// A landing place for bytes that are not wanted.
class Scratch {
 public:
  /// Null without memory.
  std::byte* room_for(std::size_t size) noexcept {
    if (memory_.size() < size) {
      auto larger = allocate_for_overwrite(size);
      if (!larger) return nullptr;
      memory_ = std::move(*larger);
    }
    return memory_.bytes().data();
  }

 private:
  Buffer memory_;
};

/// What a session and its movers send through. Control frames need no credit and are never refused:
/// they wait here for room on the link, ahead of all others.
///
/// While any waits, nothing new starts and no credit is given. So an honest peer can cause only a
/// few for each message, open key and exported allocation that exists already. More than that
/// overflow the backlog, and the session must then end.
class Wire final : public MoverHost {
 public:
  Wire(FrameWriter& link, SessionHost& host, bool allows_optional_frames) noexcept
      : link_(link), host_(host), allows_optional_frames_(allows_optional_frames) {}

  [[nodiscard]] FrameWriter& link() const noexcept override { return link_; }
  [[nodiscard]] bool clear() const noexcept { return backlog_.empty(); }

  bool try_send(FrameHead head, std::span<const std::byte> body = {}) noexcept override {
    return clear() && link_.send(head, body);
  }

  bool try_send_parts(FrameHead head, std::span<const Part> parts) noexcept override {
    return clear() && link_.send_parts(head, parts);
  }

  /// For a whole message, which may wait in the link's batch until the turn ends.
  [[gnu::always_inline]] bool try_send_message(FrameHead head, Part body) noexcept {
    return clear() && (link_.append(head, body) || link_.send(head, body));
  }

  /// The same with a label, and a header that may be empty.
  [[gnu::always_inline]] bool try_send_message(FrameHead head, const LabelFields& label,
                                               Part header, Part payload) noexcept {
    if (!clear()) return false;
    std::byte* place = link_.append(head);
    if (place == nullptr)
      return link_.send_parts(head, std::array{bytes_of(label), header, payload});
    std::memcpy(place, &label, sizeof label);
    copy_bytes(place + sizeof label, header);
    copy_bytes(place + sizeof label + header.size(), payload);
    return true;
  }

  void send_control(FrameKind kind, std::uint64_t word,
                    std::span<const std::byte> body = {}) override {
    const FrameHead head = make_head(kind, word, body.size());
    if (try_send(head, body)) return;
    if (backlog_.size() < basic_backlog + frames_per_message * host_.most_unsettled()) {
      backlog_.push_back({head, Buffer::copy_of(body)});
    } else {
      overflowed_ = true;
      host_.request_turn();
    }
  }

  [[nodiscard]] bool allows_optional_frames() const noexcept override {
    return allows_optional_frames_;
  }

  void request_turn() noexcept override { host_.request_turn(); }

  void fail(const Error& cause) noexcept override {
    if (!failure_) failure_ = cause;
    host_.request_turn();
  }
  /// The first transfer that has failed part-way. The session must then end.
  [[nodiscard]] const std::optional<Error>& failure() const noexcept { return failure_; }

  /// Once this is true a control frame has been dropped, and `overflow` is the session's ending.
  [[nodiscard]] bool overflowed() const noexcept { return overflowed_; }
  [[nodiscard]] Error overflow(std::string_view peer) const {
    return make_error(Errc::protocol_error,
                      "{} keeps sending frames that need a reply, and has left {} replies unread",
                      peer, backlog_.size());
  }

  void send_backlog() noexcept {
    while (!clear()) {
      const Control& next = backlog_.front();
      if (!link_.send(next.head, next.body.bytes())) return;
      backlog_.pop_front();
    }
  }

 private:
  struct Control {
    FrameHead head;
    Buffer body;
  };

  /// A nudge and a `forget` for each key that can be open, and as many again for exported
  /// allocations.
  static constexpr std::size_t basic_backlog = std::size_t{1} << 18;
  static constexpr std::size_t frames_per_message = 4;

  FrameWriter& link_;
  SessionHost& host_;
  bool allows_optional_frames_;
  std::deque<Control> backlog_;
  std::optional<Error> failure_;
  bool overflowed_ = false;
};

}  // namespace ferry::detail
