#pragma once

#include "tests/transports/movers/cases.hpp"

// The two ends of a message, for a bare session.

namespace ferry::testing {

using detail::Access;

struct SourceBuffer {
  Buffer payload;
};

class SendFrom final : SourceBuffer, public detail::Outgoing {
 public:
  SendFrom(Memory kind, std::size_t size, std::uint64_t seed)
      : SourceBuffer{pattern_in(kind, size, seed)},
        Outgoing(Kind::message, {1, Access::state(payload)}) {}

  [[nodiscard]] bool succeeded() const { return outcome && outcome->ok(); }

  std::optional<Result<void>> outcome;

 private:
  // The payload is freed at once, so that a sanitizer sees any later use.
  void finish(const Result<void>& result) noexcept override {
    CHECK_FALSE(outcome);
    outcome = result;
    payload = {};
  }
};

class ReceiveInto final : public detail::Receive {
 public:
  ReceiveInto(Memory kind, std::size_t size) : Receive(Form::exact, 1, pattern_in(kind, size, 0)) {}
  /// One that brings no buffer.
  ReceiveInto() : Receive(Form::allocate, 1, Buffer()) {}

  [[nodiscard]] bool holds(std::size_t size, std::uint64_t seed) const {
    return outcome && outcome->ok() && memory_has_pattern(Access::state(buffer_), size, seed);
  }

  std::optional<Result<void>> outcome;

 private:
  void finish(Tag /*tag*/, Buffer& data) noexcept override {
    if (form_ == Form::allocate) buffer_ = std::move(data);
    end({});
  }
  void fail(const Error& error) noexcept override { end(error); }
  void end(const Result<void>& result) {
    CHECK_FALSE(outcome);
    outcome = result;
  }
};

}  // namespace ferry::testing
