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

/// Writes at once, and never reports that a write has completed.
class TardyAdapter final : public detail::OneSided {
  using Registration = detail::Registration;

  Result<std::unique_ptr<Registration>> expose(std::span<std::byte> memory,
                                               Rights /*rights*/) override {
    auto exposed = std::make_unique<Registration>();
    exposed->key.address = reinterpret_cast<std::uint64_t>(memory.data());
    return exposed;
  }
  Result<std::shared_ptr<Registration>> pin(const detail::Slice& /*memory*/,
                                            bool /*written*/) override {
    return std::make_shared<Registration>();
  }
  std::size_t write(const Registration* /*pinned*/, detail::Part local,
                    detail::RemoteKey remote) noexcept override {
    detail::copy_bytes(std::bit_cast<std::byte*>(remote.address), local);
    ++issued_;
    return local.size();
  }
  std::size_t read(const Registration* /*pinned*/, std::span<std::byte> /*local*/,
                   detail::RemoteKey /*remote*/) noexcept override {
    return 0;
  }
  bool update(detail::RemoteKey /*remote*/, std::uint64_t /*operand*/,
              const std::uint64_t* /*expected*/, std::uint64_t* /*before*/) noexcept override {
    return false;
  }
  [[nodiscard]] std::uint64_t issued() const noexcept override { return issued_; }
  [[nodiscard]] std::uint64_t completed() const noexcept override { return 0; }

  std::uint64_t issued_ = 0;
};

}  // namespace ferry::testing
