#pragma once

#include <cstdint>
#include <iosfwd>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <system_error>

// Error codes, and the `Error` that a failed `Result` holds.

namespace ferry {
namespace detail {
struct Refusals;
}

/// Why an operation failed. Later versions may add codes; the numbers never change.
enum class Errc : std::uint8_t {
  cancelled = 1,
  timed_out,
  closed,            ///< This side closed or aborted the endpoint, listener or worker.
  peer_closed,       ///< The peer closed cleanly.
  peer_lost,         ///< The peer died, froze or aborted.
  refused,           ///< A peer, a handler or the present state declined it.
  unauthorized,      ///< The peer may not use this side, or the other way round.
  protocol_error,    ///< The peer's bytes are not Ferry's, or not a version that this side speaks.
  truncated,         ///< The message is longer than the buffer.
  too_short,         ///< The message is shorter than an exact receive asked for.
  queue_full,        ///< The endpoint's send queue is at its limit.
  invalid_argument,  ///< A bad address, option or value.
  unsupported,       ///< No usable transport, or not possible on this kind of worker.
  out_of_memory,
  would_deadlock,  ///< A blocking call from code that a worker is running, or a cycle of calls.
  exception,       ///< An exception escaped a task or a continuation.
  system,          ///< A system call or an actor failed; see `Error::error_code`.
  not_found,       ///< No handler, device or other thing of that name.
  wrong_type,      ///< The message or the tensor is not of the type that was asked for.
  end_of_stream,   ///< A call's stream has ended well, and all its items have been read.
};

/// The code's name as it is spelled above.
std::string_view to_string(Errc code) noexcept;
std::error_code make_error_code(Errc code) noexcept;

/// An error code and a readable message. Cheap to copy, and safe to share between threads.
class Error {
 public:
  Error(Errc code, std::string message, std::error_code cause = {});

  // A move copies, so that a moved-from error is still valid.
  Error(const Error&) = default;
  Error& operator=(const Error&) = default;

  [[nodiscard]] Errc code() const noexcept { return details_->code; }

  /// The operating system's error if one was the cause, and otherwise `code()`.
  [[nodiscard]] std::error_code error_code() const noexcept;

  /// If this is `refused` in place of a handler's own failure, such as `peer_lost` or `timed_out`,
  /// the code of that failure. It is kept along a chain of calls.
  [[nodiscard]] std::optional<Errc> cause() const noexcept { return details_->refused_for; }

  /// Names the cause and, where there is one, the peer.
  [[nodiscard]] const std::string& message() const& noexcept { return details_->message; }
  [[nodiscard]] std::string message() const&& { return message(); }

  /// The same error, with its message preceded by `context` and a colon.
  [[nodiscard]] Error within(std::string_view context) const;

 private:
  friend detail::Refusals;

  struct Details {
    Errc code;
    std::optional<Errc> refused_for;
    std::error_code cause;
    std::string message;
  };

  std::shared_ptr<const Details> details_;
};

/// "code: message".
std::string to_string(const Error& error);

std::ostream& operator<<(std::ostream& out, Errc code);
std::ostream& operator<<(std::ostream& out, const Error& error);

}  // namespace ferry

template <>
struct std::is_error_code_enum<ferry::Errc> : std::true_type {};
