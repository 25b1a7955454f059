#pragma once

#include <memory>
#include <optional>
#include <span>

#include "actors/mailbox/posted_receives.hpp"
#include "actors/mailbox/unclaimed_messages.hpp"
#include "ferry/buffer.hpp"

// What meets in a mailbox: a peer's messages and the application's receives.

namespace ferry::detail {

class Arrival;
class Mailbox;
class Receive;

/// One peer, as a mailbox sees it.
class Source : Immovable {
 public:
  explicit Source(SourceId id) noexcept : id_(id) {}

  [[nodiscard]] SourceId id() const noexcept { return id_; }
  [[nodiscard]] bool has_messages() const noexcept { return !messages_.empty(); }

 private:
  friend Mailbox;

  SourceId id_;
  PostedReceives::SourceList receives_;
  List<Arrival, Source> messages_;
  std::optional<Error> ending_;
};

/// A message that the mailbox holds, because no receive was posted or its payload is yet to come.
class Arrival : public UnclaimedMessages::Entry, public ListNode<Source>, public Pooled {
 public:
  enum class Stage : std::uint8_t { announced, moving, complete };

  /// A complete message.
  explicit Arrival(Buffer payload) noexcept : data_(std::move(payload)), stage_(Stage::complete) {}
  virtual ~Arrival() = default;

  [[nodiscard]] Stage stage() const noexcept { return stage_; }

  /// Where the payload goes, once it is moving. Empty if it is not wanted.
  [[nodiscard]] std::span<std::byte> target() const noexcept { return target_; }

 protected:
  /// An announced message.
  Arrival() noexcept = default;

 private:
  friend Mailbox;

  /// Starts moving the payload to `target()`. It must not call the mailbox.
  virtual void fetch() noexcept {}

  /// Tells the sender that there is no memory for the payload. It must not call the mailbox.
  virtual void refuse() noexcept {}

  Buffer data_;
  std::span<std::byte> target_;
  Receive* claimant_ = nullptr;
  Stage stage_ = Stage::announced;
  bool in_place_ = false;  ///< The target is in the claimant's buffer.
  bool reserved_ = false;
};

/// A receive or a probe. The mailbox ends it exactly once, by `finish` or `fail`, after which it
/// does not touch it. Neither may call the mailbox.
class Receive : public PostedReceives::Entry {
 public:
  enum class Form : std::uint8_t { allocate, into, exact, probe };

  Receive(Form form, const TagPattern& pattern, Buffer&& buffer) noexcept
      : buffer_(std::move(buffer)), pattern_(pattern), form_(form) {}

  /// Whether a message of this size goes into the receive's own buffer.
  [[nodiscard]] bool fits(std::uint64_t size) const noexcept {
    return form_ == Form::into ? size <= buffer_.size()
                               : form_ == Form::exact && size == buffer_.size();
  }

 protected:
  ~Receive() = default;

  /// The payload is in `buffer_` if it fits, and otherwise in `data`. `data` is empty for a probe,
  /// and for a message of the wrong size that was too large to keep.
  /// `tag` is the envelope's: reading it back from memory so soon would stall the processor.
  virtual void finish(Tag tag, Buffer& data) noexcept = 0;
  virtual void fail(const Error& error) noexcept = 0;

  Buffer buffer_;
  Envelope envelope_;  ///< Set before `finish`.

 private:
  friend Mailbox;

  TagPattern pattern_;
  Source* from_ = nullptr;
  Arrival* claim_ = nullptr;
  std::unique_ptr<Error> cancellation_;  ///< Lost to a match, and wins if that is withdrawn.
  Form form_;
};

}  // namespace ferry::detail
