#pragma once

#include <memory>

#include "ferry/endpoint.hpp"

// The receiving side of active messages and calls. docs/active-messages.md is the guide.

namespace ferry {
namespace detail {
class Call;
}

/// An active message that has arrived whole. It may be moved anywhere and answered later.
class ActiveMessage {
 public:
  Tag id;
  Buffer header;
  Buffer data;
  Endpoint sender;

  /// Whether the sender waits for a reply. If this message is dropped and its handler ends without
  /// a reply, the call fails with `refused`.
  [[nodiscard]] bool is_call() const noexcept { return state_ != nullptr; }

  /// These answer a call, from any thread. They are `invalid_argument` if the message is not a call
  /// or has been answered already. With `fail`, the caller gets the error's code and message. If
  /// sending a reply fails, its buffer is not given back.
  Future<void> reply(Buffer answer) const { return reply(std::move(answer).freeze()); }
  Future<void> reply(Bytes answer) const;
  Future<void> fail(const Error& reason) const;

 private:
  friend detail::Access;

  ActiveMessage(Tag its_id, Buffer its_header, Buffer payload, Endpoint peer,
                std::shared_ptr<detail::Call> call) noexcept
      : id(its_id),
        header(std::move(its_header)),
        data(std::move(payload)),
        sender(std::move(peer)),
        state_(std::move(call)) {}

  std::shared_ptr<detail::Call> state_;
};

/// An active message whose payload has not been received yet. Dropping one from `am_probe` makes
/// the message receivable again, and dropping one that a handler was given rejects it.
///
/// While the payload is still at its sender, the sender can cancel it or the connection can end.
/// Receiving it then fails, with `cancelled` or with the error that ended the connection.
class ActiveProbe {
 public:
  ActiveProbe(ActiveProbe&&) noexcept = default;
  ActiveProbe& operator=(ActiveProbe other) noexcept {
    std::swap(state_, other.state_);
    return *this;
  }
  ~ActiveProbe();

  [[nodiscard]] Tag id() const noexcept { return state_.id; }
  [[nodiscard]] const Buffer& header() const& noexcept { return state_.header; }
  void header() const&& = delete;
  [[nodiscard]] std::size_t size() const noexcept { return state_.size; }
  [[nodiscard]] Endpoint sender() const { return state_.sender.clone(); }

  /// Receives the payload into memory from the worker's allocator, or Ferry's if there is none.
  Future<ActiveMessage> recv() &&;

  /// Receives the payload into the start of `buffer`, which is cut to the message's size. A buffer
  /// that is too small comes back with `truncated`, and that counts as dropping the probe.
  Future<ActiveMessage, RecvError> recv(Buffer buffer) &&;

  /// Discards the message. A call fails with `refused` and `reason`, and so does a send whose
  /// payload has not left its sender.
  void reject(std::string_view reason) &&;

 private:
  friend detail::Access;

  struct State {
    Endpoint sender;
    std::uint64_t ticket;
    Tag id;
    Buffer header;
    std::size_t size;
    std::shared_ptr<detail::Call> call;
  };

  ActiveProbe(Endpoint sender, std::uint64_t ticket, Tag id, Buffer header, std::size_t size,
              std::shared_ptr<detail::Call> call) noexcept
      : state_{std::move(sender), ticket, id, std::move(header), size, std::move(call)} {}

  State state_;
};

}  // namespace ferry
