#pragma once

#include "actors/mailbox/mailbox.hpp"
#include "actors/protocol/sender.hpp"
#include "tests/support/testing.hpp"

// Stand-ins for the operations behind futures. Each checks that it ends only once.

namespace ferry::testing {

class FakeReceive final : public detail::Receive {
 public:
  explicit FakeReceive(const TagPattern& pattern, Form form = Form::allocate, std::size_t room = 0)
      : Receive(form, pattern, ok(Buffer::allocate(room))) {}

  [[nodiscard]] bool done() const noexcept { return received || error; }
  [[nodiscard]] const detail::Envelope& envelope() const noexcept { return envelope_; }

  bool received = false;
  Buffer data;
  std::optional<Errc> error;

 private:
  void finish(Tag /*tag*/, Buffer& payload) noexcept override {
    CHECK_FALSE(done());
    received = true;
    data = fits(envelope_.size) ? detail::shrink(std::move(buffer_), envelope_.size)
                                : std::move(payload);
  }
  void fail(const Error& cause) noexcept override {
    CHECK_FALSE(done());
    error = cause.code();
  }
};

class FakeSend final : public detail::Outgoing {
 public:
  FakeSend(Kind kind, Tag tag, Buffer payload)
      : Outgoing(kind, {tag, payload.bytes()}), payload_(std::move(payload)) {}

  [[nodiscard]] bool done() const noexcept { return sent || error; }

  bool sent = false;
  std::optional<Errc> error;

 private:
  // The payload is freed at once, so that a sanitizer sees any later use.
  void finish(const Result<void>& outcome) noexcept override {
    CHECK_FALSE(done());
    sent = outcome.ok();
    if (!outcome) error = outcome.error().code();
    payload_ = {};
  }

  Buffer payload_;
};

}  // namespace ferry::testing
