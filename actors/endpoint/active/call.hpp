#pragma once

#include <atomic>
#include <optional>
#include <string>

#include "ferry/active_message.hpp"
#include "protocol/mailbox/label.hpp"

// The receiving side of a call, and the errors that name an active message's id.

namespace ferry::detail {

/// Formats an active message's id for an error or a log line.
std::string describe_id(Tag id);
Error no_handler_for(Tag id);

class ItemReceiver;
class ItemSender;

enum class CallSide : std::uint8_t { caller, handler };

/// The ends that one side has of a call's streams. Each is null if there is no such stream.
struct CallStreams {
  std::shared_ptr<ItemSender> sender;
  std::shared_ptr<ItemReceiver> receiver;
};

constexpr Tag reply_tag(std::uint64_t call) noexcept {
  return Spaces::into(Space::reply, Tag(call));
}

/// A call received from a peer. It is answered exactly once: if nobody has replied, the destructor
/// sends a failure. Any thread may use it.
class Call : Immovable {
 public:
  /// Its maker holds a handle to `endpoint` until it has dropped the call, or has called
  /// `keep_connection`.
  Call(EndpointState& endpoint, std::uint64_t number) noexcept
      : endpoint_(endpoint), number_(number) {}
  ~Call();

  /// Gives the call a handle of its own.
  void keep_connection();

  /// Where no other thread can answer: sends the reply at once, or does nothing and returns false.
  bool try_answer(const Bytes& reply) noexcept;

  /// Sends the reply. Returns an invalid future if the call has been answered already.
  Future<void> answer(Result<Bytes> outcome, std::span<const std::byte> header = {});

  [[nodiscard]] EndpointState& endpoint() const noexcept { return endpoint_; }
  [[nodiscard]] std::uint64_t number() const noexcept { return number_; }

  [[nodiscard]] bool is_answered() const noexcept { return answered_; }

  /// On the loop's thread. The caller no longer waits, so no reply is sent.
  void give_up(Errc reason) noexcept;
  [[nodiscard]] std::optional<Errc> given_up() const noexcept;

  /// On the loop's thread. Later reads and writes fail with `reason`.
  void close_streams(const Error& reason) noexcept;

  std::optional<TimePoint> queued_at;  ///< If it had to wait for its handler.

  // Set for a method's call, on the loop's thread.
  TimePoint deadline = TimePoint::max();
  std::unique_ptr<CallStreams> streams;

 private:
  EndpointState& endpoint_;
  std::optional<Endpoint> handle_;
  std::uint64_t number_;
  std::atomic<bool> answered_{false};
  std::atomic<Errc> given_up_{};
};

}  // namespace ferry::detail
