#pragma once

#include <deque>

#include "ferry/detail/executor.hpp"
#include "protocol/mailbox/mailbox.hpp"

namespace ferry::detail {

class EndpointState;

/// Turns one peer's stream messages back into a byte stream. It takes only as many messages from
/// the mailbox as the first pending read needs, so the rest still count against the receive budget.
class StreamReader final : Receive, Job {
 public:
  /// A pending read. It consumes no bytes until it can complete.
  class Reading : public ListNode<Reading> {
   public:
    /// The read is served once `least` bytes are available, or the stream has ended.
    std::size_t least = 1;
    std::size_t most = 1;

    /// Takes the bytes and completes the read, which has already been removed from the list.
    virtual void serve(StreamReader& reader) noexcept = 0;

   protected:
    ~Reading() = default;
  };

  explicit StreamReader(EndpointState& endpoint) noexcept;

  void add(Reading& reading) noexcept;

  /// Schedules a pass over the pending reads. Call it after unlinking a cancelled read.
  void resume() noexcept;

  [[nodiscard]] std::size_t available() const noexcept { return available_; }

  /// The error that ended the stream. Empty while the stream is open, and after an orderly end.
  [[nodiscard]] const std::optional<Error>& failure() const noexcept { return failure_; }

  /// The stream offset of the first available byte.
  [[nodiscard]] std::uint64_t position() const noexcept {
    return arrived_.empty() ? end_ : arrived_.front().position;
  }

  /// `take` removes the first piece that arrived, without copying. `copy_to` removes as many bytes
  /// as fit in `target`. `put_back` returns bytes that either of them removed.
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
