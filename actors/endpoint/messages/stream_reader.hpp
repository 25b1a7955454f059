#pragma once

#include <deque>

#include "ferry/detail/executor.hpp"
#include "protocol/mailbox/mailbox.hpp"

namespace ferry::detail {

class EndpointState;

/// Turns one peer's stream messages back into bytes. It takes only as many out of the mailbox as
/// the first read needs, so the receive budget bounds the rest.
class StreamReader final : Receive, Job {
 public:
  /// A read that waits. It takes its bytes all at once.
  class Reading : public ListNode<Reading> {
   public:
    /// It is served once `least` bytes are there, or no more will come.
    std::size_t least = 1;
    std::size_t most = 1;

    /// It ends the read, and has left the list.
    virtual void serve(StreamReader& reader) noexcept = 0;

   protected:
    ~Reading() = default;
  };

  explicit StreamReader(EndpointState& endpoint) noexcept;

  void add(Reading& reading) noexcept;

  /// Call it when a read has left the list by itself.
  void resume() noexcept;

  [[nodiscard]] std::size_t available() const noexcept { return available_; }

  /// Why no more bytes will come, unless that is the stream's proper end.
  [[nodiscard]] const std::optional<Error>& failure() const noexcept { return failure_; }

  /// Where in the stream the first of them stands.
  [[nodiscard]] std::uint64_t position() const noexcept {
    return arrived_.empty() ? end_ : arrived_.front().position;
  }

  /// The first bytes, as they came; as many as fit `target`; and the undoing of either.
  Buffer take() noexcept;
  std::size_t copy_to(std::span<std::byte> target) noexcept;
  void put_back(std::uint64_t position, Buffer bytes) noexcept;

 private:
  struct Piece {
    std::uint64_t position;
    Buffer bytes;
  };

  void run() noexcept override;
  void finish(Tag tag, Buffer& data) noexcept override;
  void fail(const Error& error) noexcept override;

  EndpointState& endpoint_;
  List<Reading> readings_;
  std::deque<Piece> arrived_;
  std::uint64_t end_ = 0;
  std::size_t available_ = 0;
  std::optional<Error> failure_;
  bool receiving_ = false;
  bool ended_ = false;
};

}  // namespace ferry::detail
