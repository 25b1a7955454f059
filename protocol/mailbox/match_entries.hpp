#pragma once

#include <memory>
#include <optional>
#include <span>
#include <unordered_map>
#include <vector>

#include "core/memory/buffer.hpp"
#include "ferry/buffer.hpp"
#include "protocol/mailbox/lane.hpp"
#include "protocol/mailbox/posted_receives.hpp"
#include "protocol/mailbox/unclaimed_messages.hpp"
#include "transports/device_memory.hpp"

// The entries that a mailbox matches: a peer's messages and the application's receives.

namespace ferry::detail {

class Arrival;
class Mailbox;
class Matches;
class Receive;

/// A whole message, as the mailbox gives it out.
struct Parcel {
  Envelope envelope;
  Buffer data;
  LabelPtr label;
};

/// Whether a message under `tag` counts towards `Source::received`.
inline bool is_counted(Tag tag) noexcept { return Spaces::of(tag) <= Space::active; }

/// One peer, as a mailbox sees it.
class Source : Immovable {
 public:
  /// None of these may call the mailbox.
  class Host {
   public:
    /// A message waits for `take_express`.
    virtual void on_message_for_handler() noexcept = 0;
    /// The host puts the message in the `HandlerQueue` of its lane.
    virtual void queue_for_handler(Arrival& arrival) noexcept = 0;
    virtual void on_received_enough() noexcept = 0;

   protected:
    ~Host() = default;
  };

  /// Makes the record of a message that is put back, which counts against the budget again.
  class Keeper {
   public:
    virtual std::unique_ptr<Arrival> keep(Tag tag, Buffer payload, LabelPtr label) noexcept = 0;

   protected:
    ~Keeper() = default;
  };

  explicit Source(SourceId id, Host* host = nullptr) noexcept : id_(id), host_(host) {}

  [[nodiscard]] SourceId id() const noexcept { return id_; }
  [[nodiscard]] bool has_messages() const noexcept {
    return !messages_.empty() || !express_.empty();
  }

  /// How many tagged and active messages the application has been given.
  [[nodiscard]] std::uint64_t received() const noexcept { return received_; }

  /// Has the host told when that number reaches `count`.
  void set_enough(std::uint64_t count) noexcept { enough_ = count; }

  /// Whether a part of the stream that came before this one was lost.
  [[nodiscard]] bool stream_lost_before(const Envelope& part) const noexcept {
    return first_lost_in_stream_ < part.order;
  }

  /// Messages of a call's stream are kept only between this and `Mailbox::close_call_stream`.
  void open_call_stream(std::uint64_t stream) { call_streams_.emplace(stream, ~std::uint64_t{0}); }

  /// As `stream_lost_before`, for a message of a call's stream.
  [[nodiscard]] bool items_lost_before(const Envelope& items) const noexcept {
    const auto found = call_streams_.find(items.tag.value());
    return found == call_streams_.end() || found->second < items.order;
  }

  /// Whether a receive may be waiting only for an earlier match to become firm.
  [[nodiscard]] bool is_holding() const noexcept { return holding_; }

  Keeper* keeper = nullptr;
  /// Set when a message is queued for a handler. The host clears it once its queues are empty.
  bool handlers_are_behind = false;

 private:
  friend Mailbox;
  friend Matches;
  using MatchList = PostedReceives::SourceList;

  void count_received() noexcept {
    if (++received_ == enough_) [[unlikely]] {
      host_->on_received_enough();
    }
  }

  void note_loss(Tag tag, std::uint64_t order) noexcept {
    if (is_byte_stream(tag)) first_lost_in_stream_ = std::min(first_lost_in_stream_, order);
    const auto found = is_call_stream(tag) ? call_streams_.find(tag.value()) : call_streams_.end();
    if (found != call_streams_.end()) found->second = std::min(found->second, order);
  }

  SourceId id_;
  Host* host_;
  std::uint64_t received_ = 0;
  std::uint64_t enough_ = 0;
  std::uint64_t first_lost_in_stream_ = ~std::uint64_t{0};
  PostedReceives::SourceList receives_;
  PostedReceives::SourceList calls_;  ///< See `Mailbox::expect_reply`.
  List<Arrival, Source> messages_;
  MatchList
      matched_;  ///< The receives that have matched its messages and not ended, in that order.
  bool holding_ = false;
  bool stalled_ = false;         ///< A receive has given up on a payload, and none has ended since.
  std::vector<Parcel> express_;  ///< Ahead of the handlers' queues.
  std::optional<Error> ending_;
  /// The open ones, each with the order of its first message that was lost.
  std::unordered_map<std::uint64_t, std::uint64_t> call_streams_;
};

/// A message that the mailbox holds, because no receive was posted or its payload is yet to come.
class Arrival : public UnclaimedMessages::Entry, public ListNode<Source>, public Pooled {
 public:
  enum class Stage : std::uint8_t { announced, moving, complete };

  /// A complete message.
  explicit Arrival(Buffer payload, LabelPtr label = nullptr) noexcept
      : data_(std::move(payload)), label_(std::move(label)), stage_(Stage::complete), firm_(true) {}
  virtual ~Arrival() = default;

  [[nodiscard]] Stage stage() const noexcept { return stage_; }
  [[nodiscard]] std::uint64_t call() const noexcept { return label_ ? label_->call : 0; }
  [[nodiscard]] LaneId lane() const noexcept { return LaneId::of(envelope.tag, label_.get()); }
  [[nodiscard]] std::span<const std::byte> header() const noexcept {
    return label_ ? label_->header.bytes() : std::span<const std::byte>();
  }

  /// Only for a call.
  [[nodiscard]] TimePoint& queued_at() const noexcept { return label_->queued_at; }

  /// Where the payload goes, once it is moving. Empty if it is not wanted.
  [[nodiscard]] std::span<std::byte> target() const noexcept { return target_; }
  /// Its storage, which is valid only as long as the target stays the same.
  [[nodiscard]] Storage* target_storage() const noexcept { return target_storage_; }
  /// The target with its storage, if that is device memory; otherwise empty.
  [[nodiscard]] const Slice& device_target() const noexcept { return device_target_; }

  /// Whether a handler can have it as it is.
  [[nodiscard]] bool is_whole_on_host() const noexcept {
    return stage_ == Stage::complete && !is_device_memory(Access::state(data_));
  }
  [[nodiscard]] bool is_reserved() const noexcept { return place_ == Place::reserved; }
  [[nodiscard]] bool from_device() const noexcept { return label_ && label_->from_device; }

 protected:
  /// An announced message.
  explicit Arrival(LabelPtr label) noexcept : label_(std::move(label)) {}

  /// Like `Mailbox::firm_up`, for use where the mailbox cannot be called.
  void mark_firm() noexcept { firm_ = true; }

 private:
  friend Mailbox;
  friend Matches;
  friend Receive;

  /// Where it waits while it has no claimant.
  enum class Place : std::uint8_t { unclaimed, misread, reserved, for_handler, unwanted };

  void set_target(const Slice& memory, std::size_t size) noexcept {
    target_ = memory.bytes.first(size);
    target_storage_ = memory.storage.get();
  }
  void set_target_to_own_memory() noexcept { set_target(Access::state(data_), data_.size()); }

  /// False if the payload is left out, because it is too large to keep for a receive that is too
  /// small for it.
  [[nodiscard]] bool keeps_payload() const noexcept {
    return in_place_ || data_.size() == envelope.size;
  }

  // For an announced message. None of these may call the mailbox.

  /// Memory for the payload, when no receive brings any. The payload may be in it already.
  virtual Result<Buffer> make_room() noexcept { return allocate_for_overwrite(envelope.size); }
  /// Starts moving the payload to `target()`.
  virtual void fetch() noexcept {}

  /// How many bytes have moved.
  [[nodiscard]] virtual std::uint64_t progress() const noexcept { return 0; }

  /// Whether all has arrived, and it waits only for the peer's access to its target to end. Its
  /// sender has then seen the send succeed, so later frames may already have been handled.
  [[nodiscard]] virtual bool is_withdrawing() const noexcept { return false; }

  /// Has what is yet to come go to `target`, instead of to `target()`. False if it cannot.
  virtual bool redirect(std::span<std::byte> /*target*/) noexcept { return false; }

  /// Leaves the payload with the sender until `fetch`, however long that takes.
  virtual void hold() noexcept {}

  /// These tell the sender that there is no memory for the payload, or that it is not wanted.
  virtual void refuse() noexcept {}
  virtual void reject(const Error& /*reason*/) noexcept {}

  Buffer data_;
  LabelPtr label_;
  std::span<std::byte> target_;
  Storage* target_storage_ = nullptr;
  Slice device_target_;
  /// Copies a complete payload to the kind of memory that its claimant wants.
  std::unique_ptr<DeviceCopier::Copy> relocation_;
  Source* source_ = nullptr;
  Receive* claimant_ = nullptr;
  Stage stage_ = Stage::announced;
  Place place_ = Place::unclaimed;
  bool in_place_ = false;  ///< The target is in the claimant's buffer.
  bool firm_ = false;      ///< Its sender can no longer cancel it.
};

/// A receive or a probe. The mailbox ends it exactly once, by `finish` or `fail`, after which it
/// does not touch it. Neither may call the mailbox.
class Receive : public PostedReceives::Entry {
 public:
  /// `parcel` is `allocate` for a message of any layout. The first three take plain ones alone.
  /// `discard` stays posted, and has `finish` called for each message that it destroys.
  enum class Form : std::uint8_t { allocate, into, exact, parcel, probe, discard };

  Receive(Form form, const TagPattern& pattern, Buffer&& buffer) noexcept
      : buffer_(std::move(buffer)), form_(form), pattern_(pattern) {}

  /// Whether a message of this size goes into the receive's own buffer.
  [[nodiscard]] bool fits(std::uint64_t size) const noexcept {
    return fits(form_, size, buffer_.size());
  }
  [[nodiscard]] static bool fits(Form form, std::uint64_t size, std::size_t room) noexcept {
    return form == Form::into ? size <= room : form == Form::exact && size == room;
  }

 protected:
  ~Receive() = default;

  /// How many bytes of the message that it has matched have arrived.
  [[nodiscard]] std::uint64_t bytes_arrived() const noexcept {
    return claim_ != nullptr ? claim_->progress() : 0;
  }

  /// Whether the message that it has matched will be whole with nothing more from its sender.
  [[nodiscard]] bool has_all_arrived() const noexcept {
    return claim_ != nullptr && claim_->is_withdrawing();
  }

  /// The payload is in `buffer_` if it fits, and otherwise in `data`. `data` is empty for a probe,
  /// and for a message of the wrong size that was too large to keep.
  /// `tag` is the envelope's: reading it back from memory so soon would stall the processor.
  virtual void finish(Tag tag, Buffer& data) noexcept = 0;
  virtual void fail(const Error& error) noexcept = 0;

  /// Why a `parcel` cannot be a message with this label, if it cannot. That fails the receive, and
  /// leaves the message in its place.
  [[nodiscard]] virtual std::optional<Error> objection(const Label* /*label*/) const {
    return std::nullopt;
  }

  /// For a dump. The id that was called, if this waits for a call's reply.
  [[nodiscard]] virtual std::optional<Tag> called() const noexcept { return std::nullopt; }

  Buffer buffer_;

  /// These are set before `finish`. A probe gets a copy of the label.
  Envelope envelope_;
  LabelPtr label_;

  /// These may change while it is not posted.
  Form form_;
  TagPattern pattern_;
  bool into_takes_parcels_ = false;

 private:
  friend Mailbox;
  friend Matches;

  bool in_calls_ = false;  ///< It waits in its source's `calls_`, and is not posted.
  bool held_ = false;      ///< Its message is complete, and an earlier match is not firm.
  bool passed_ = false;    ///< A later receive has ended with a message that it would have taken.
  Source* matched_in_ = nullptr;
  Source* from_ = nullptr;
  Arrival* claim_ = nullptr;
  std::unique_ptr<Error> cancellation_;  ///< Applies if its message is withdrawn.
};

}  // namespace ferry::detail
