#pragma once

#include <optional>

#include "ferry/detail/list.hpp"
#include "ferry/result.hpp"
#include "protocol/frames.hpp"
#include "protocol/mailbox/lane.hpp"
#include "protocol/rendezvous/rendezvous_send.hpp"

namespace ferry::detail {

class Flushes;
class PayloadSender;
class Sender;
struct SendLane;

/// A view of a message to send.
struct Contents {
  Contents() = default;
  Contents(Tag its_tag, Part its_payload, Part its_header = {}) noexcept
      : tag(its_tag), header(its_header), payload(its_payload), size(its_payload.size()) {}

  Contents(Tag its_tag, const Slice& memory, Part its_header = {}) noexcept
      : Contents(its_tag, Part(memory.bytes), its_header) {
    storage = memory.storage.get();
    if (is_device_memory(memory)) [[unlikely]] {
      pieces = {&memory, 1};
      from_device = memory.kind() == MemoryKind::device || memory.kind() == MemoryKind::managed;
    }
  }

  /// Makes `parts` the payload. There is at least one.
  void scatter(std::span<const Part> parts) noexcept {
    payload = parts.front();
    more = parts.subspan(1);
    size = 0;
    for (const Part part : parts) size += part.size();
  }

  [[nodiscard]] std::vector<Slice> slices() const {
    if (!pieces.empty()) return {pieces.begin(), pieces.end()};
    const auto as_slice = [](Storage* owner, Part part) {
      return Slice(owner != nullptr ? Ref<Storage>(*owner) : Ref<Storage>(),
                   {const_cast<std::byte*>(part.data()), part.size()});
    };
    std::vector<Slice> all{as_slice(storage, payload)};
    for (const Part part : more) all.push_back(as_slice(nullptr, part));
    return all;
  }

  [[nodiscard]] bool labelled() const noexcept {
    return layout != Layout::plain || !header.empty() || call != 0 || from_device ||
           routing != Routing();
  }

  [[nodiscard]] LaneId lane() const noexcept { return LaneId::of(tag, routing); }

  [[nodiscard]] LabelFields label() const noexcept {
    return {static_cast<std::uint8_t>(Spaces::scope_of(tag)), layout,
            static_cast<std::uint8_t>(from_device),           routing,
            static_cast<std::uint32_t>(header.size()),        call};
  }

  Tag tag;
  Layout layout = Layout::plain;
  bool from_device = false;
  Routing routing;  ///< Left as it is for a version 1 peer.
  std::uint64_t call = 0;
  Part header;
  Part payload;                ///< Its first part.
  std::span<const Part> more;  ///< The others.
  std::uint64_t size = 0;      ///< Of all parts.
  Storage* storage = nullptr;  ///< Of a payload in one part, if it is known.
  /// If any part is device memory: all of them, with their storage. Then only these may be read.
  std::span<const Slice> pieces;
};

/// A message, a flush or a fence that could not finish at once. The sender ends it exactly once, by
/// `finish`, and then touches neither it nor its payload. `finish` must not call the sender.
class Outgoing : public ListNode<Outgoing>, public ListNode<Sender> {
 public:
  enum class Kind : std::uint8_t { message, synchronous, flush, fence };

  Outgoing(Kind kind, const Contents& contents) noexcept : contents_(contents), kind_(kind) {}

  [[nodiscard]] Kind kind() const noexcept { return kind_; }
  [[nodiscard]] bool is_message() const noexcept { return kind_ < Kind::flush; }

  [[nodiscard]] std::size_t header_size() const noexcept { return contents_.header.size(); }

  /// Its place among all that was submitted.
  [[nodiscard]] std::uint64_t serial() const noexcept { return serial_; }

  /// How many bytes of its payload have gone in chunks.
  [[nodiscard]] std::uint64_t bytes_streamed() const noexcept { return progress_; }

  /// Whether the peer's application turned it down. The session does not count that as a loss.
  [[nodiscard]] bool rejected() const noexcept { return rejected_; }

 protected:
  ~Outgoing() = default;
  virtual void finish(const Result<void>& outcome) noexcept = 0;

 private:
  friend Flushes;
  friend PayloadSender;
  friend Sender;

  enum class Stage : std::uint8_t {
    queued,
    waiting,    ///< For the receiver's answer to its announcement or flush frame.
    helping,    ///< The receiver pulls its payload, and has asked for chunks as well.
    streaming,  ///< Its payload is being sent.
  };

  Contents contents_;
  std::unique_ptr<Offer> offer_;
  // A payload that is being sent has one of these two.
  std::unique_ptr<PieceSend> chunks_;
  std::unique_ptr<RendezvousSend> rendezvous_;

  SendLane* lane_ = nullptr;      ///< While it is queued or goes in chunks.
  std::optional<Error> refusal_;  ///< For a flush: why a message before it was not taken.

  /// A message: its number on the wire. A flush or a fence that waits: how many remote accesses
  /// came before it. A flush that was sent: how many messages it covers.
  std::uint64_t number_ = 0;
  std::uint64_t serial_ = 0;
  std::uint64_t progress_ = 0;
  std::uint64_t flush_count_ = 0;
  Kind kind_;
  Stage stage_ = Stage::queued;
  bool rejected_ = false;
  bool target_is_on_device_ = false;
};

}  // namespace ferry::detail
