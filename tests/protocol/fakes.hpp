#pragma once

#include "protocol/mailbox/mailbox.hpp"
#include "protocol/rendezvous/sender.hpp"
#include "protocol/rma/served_region.hpp"
#include "tests/support/testing.hpp"

// Stand-ins for the operations behind futures. Each checks that it ends only once.

namespace ferry::testing {

class FakeReceive final : public detail::Receive {
 public:
  explicit FakeReceive(const TagPattern& pattern, Form form = Form::allocate, std::size_t room = 0)
      : Receive(form, pattern, ok(Buffer::allocate(room))) {}

  [[nodiscard]] bool done() const noexcept { return received || error; }
  [[nodiscard]] const detail::Envelope& envelope() const noexcept { return envelope_; }

  /// For a message that has skipped the mailbox.
  void finish_directly(Tag tag, detail::Part payload) {
    envelope_.tag = tag;
    Buffer copy = Buffer::copy_of(payload);
    finish(tag, copy);
  }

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
  struct Label {
    std::optional<std::uint64_t> header;
    std::uint64_t call;
    detail::Routing routing;
  };

  FakeSend(Kind kind, Tag tag, Buffer payload, const Label& label = {})
      : FakeSend(kind, tag, std::move(payload), label,
                 label.header ? Buffer::copy_of(detail::bytes_of(*label.header)) : Buffer()) {}

  [[nodiscard]] bool done() const noexcept { return sent || error; }

  bool sent = false;
  std::optional<Errc> error;

 private:
  FakeSend(Kind kind, Tag tag, Buffer payload, const Label& label, Buffer header)
      : Outgoing(kind, contents_of(tag, payload, header, label)),
        payload_(std::move(payload)),
        header_(std::move(header)) {}

  static detail::Contents contents_of(Tag tag, const Buffer& payload, const Buffer& header,
                                      const Label& label) {
    detail::Contents contents(tag, payload.bytes(), header.bytes());
    contents.call = label.call;
    contents.routing = label.routing;
    return contents;
  }

  // The payload is freed at once, so that a sanitizer sees any later use.
  void finish(const Result<void>& outcome) noexcept override {
    CHECK_FALSE(done());
    sent = outcome.ok();
    if (!outcome) error = outcome.error().code();
    payload_ = {};
  }

  Buffer payload_;
  Buffer header_;
};

/// Memory that a station's peer may reach.
class FakeRegion final : public detail::ServedRegion {
 public:
  explicit FakeRegion(std::span<std::byte> bytes) : ServedRegion(bytes, nullptr, {}) {}

 private:
  void on_written(detail::Part /*range*/) noexcept override {}
  void on_written_directly() noexcept override {}
  void on_peer_lost(const detail::Nonce& /*key*/,
                    std::shared_ptr<detail::PeerPresence> /*peer*/) override {}
  void on_key_released(const detail::Nonce& /*key*/) noexcept override {}
};

/// The open of the key of all zeros, or a put or a get of `data` at `offset`.
class FakeAccess final : public detail::RemoteAccess {
 public:
  explicit FakeAccess(detail::ImportedKey& imported) : RemoteAccess(Verb::open, imported) {
    aim(reinterpret_cast<std::byte*>(&imported.terms), 0, sizeof imported.terms);
  }
  FakeAccess(Verb verb, detail::ImportedKey& imported, std::uint64_t its_offset, Buffer its_data)
      : RemoteAccess(verb, imported), offset(its_offset), data(std::move(its_data)) {
    aim(data.bytes().data(), offset, data.size());
  }

  std::uint64_t offset = 0;
  Buffer data;
  std::optional<Result<void>> outcome;

 private:
  void aim(std::byte* local, std::uint64_t remote, std::size_t size) {
    local_ = local;
    range_.remote_offset = remote;
    range_.size = size;
    ranges_ = {&range_, 1};
  }
  void finish(const Result<void>& result) noexcept override {
    CHECK_FALSE(outcome);
    outcome = result;
  }

  Transfer range_{};
};

}  // namespace ferry::testing
