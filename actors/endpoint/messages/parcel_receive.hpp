#pragma once

#include "actors/endpoint/state.hpp"

// Receives whose result is decoded from a `Parcel`, a whole message as the mailbox gives it out:
// active messages, frames, tensors, and receives with an allocator.

namespace ferry::detail {

/// What a receive waits for: the earliest message that matches `pattern`, or the reserved message
/// that `ticket` names.
struct Wanted {
  static Wanted from_any(WorkerState& worker, const TagPattern& pattern) {
    return {worker.shared_from_this(), nullptr, pattern, 0};
  }
  static Wanted from(EndpointState& endpoint, const TagPattern& pattern) {
    return {endpoint.worker().shared_from_this(), endpoint.shared_from_this(), pattern, 0};
  }
  static Wanted reserved(EndpointState& endpoint, std::uint64_t ticket) {
    return {endpoint.worker().shared_from_this(), endpoint.shared_from_this(), {}, ticket};
  }

  std::shared_ptr<WorkerState> worker;
  std::shared_ptr<EndpointState> endpoint;
  TagPattern pattern;
  std::uint64_t ticket;
};

/// The base of all codecs, with their defaults. A codec converts between a `Parcel` and the result
/// of a receive. Each one defines the result type `Value`, `unpack(Parcel&, EndpointState& sender)`
/// to make a `Value`, and `repack(Value&, Parcel&)` to undo that if nobody takes the result.
struct Codec {
  static constexpr Receive::Form form = Receive::Form::parcel;

  static DeviceAllocators allocators(const WorkerState& /*worker*/) { return {}; }
  /// For a payload on a GPU: how many leading bytes to copy to `head`, in host memory, for
  /// `unpack`.
  static std::size_t head_size(const Parcel& /*parcel*/) { return 0; }
  static std::optional<Error> objection(const Label* /*label*/) { return std::nullopt; }

  /// If the allocator fails, true rejects the message and false leaves it in the mailbox.
  bool rejects = false;
  Buffer head = {};
};

/// A receive whose result is made by the codec `C`. An allocator is application code and must not
/// run inside the mailbox. So with an allocator the receive first reserves the message, and then
/// allocates and receives from the ready queue.
template <class C, class E = Error>
class ParcelReceive final : public Operation<typename C::Value, E>, Receive, Job {
 public:
  /// Any thread. `buffer` is the destination if the codec's form is `into`.
  static Future<typename C::Value, E> create(Wanted wanted, C codec, Buffer buffer = {}) {
    auto* receive = new ParcelReceive(std::move(wanted), std::move(codec), std::move(buffer));
    receive->start([receive] { receive->begin(); });
    return future_of(*receive);
  }

 private:
  ParcelReceive(Wanted wanted, C codec, Buffer buffer) noexcept
      : Operation<typename C::Value, E>(wanted.worker->loop()),
        Receive(C::form, wanted.pattern, std::move(buffer)),
        wanted_(std::move(wanted)),
        codec_(std::move(codec)) {}

  [[nodiscard]] Mailbox& mailbox() const noexcept { return wanted_.worker->mailbox(); }

  void begin() noexcept {
    allocators_ = codec_.allocators(*wanted_.worker);
    form_ = allocators_.any() ? Form::probe : C::form;
    into_takes_parcels_ = C::form == Form::parcel;
    if (wanted_.ticket != 0)
      return mailbox().post_reserved(*this, wanted_.endpoint->source(), wanted_.ticket);
    mailbox().post(*this, wanted_.endpoint ? &wanted_.endpoint->source() : nullptr);
  }

  [[nodiscard]] std::optional<Error> objection(const Label* label) const override {
    return codec_.objection(label);
  }

  void finish(Tag /*tag*/, Buffer& data) noexcept override {
    EndpointState& sender = *wanted_.worker->find_endpoint(envelope_.source);
    if (allocators_.any() && form_ == Form::probe) {
      reserved_at_ = sender.shared_from_this();
      return this->executor().schedule(*this);
    }
    parcel_ = {envelope_,
               form_ == Form::into ? shrink(std::move(buffer_), envelope_.size) : std::move(data),
               std::move(label_)};
    const std::size_t head = Access::state(parcel_.data).via_gpu() ? codec_.head_size(parcel_) : 0;
    head > 0 ? fetch_head(head, sender) : unpack(sender);
  }

  void fetch_head(std::size_t size, EndpointState& sender) noexcept {
    auto memory = allocate_for_overwrite(size);
    if (memory) codec_.head = std::move(*memory);
    auto on_end = [this, memory = std::move(memory),
                   from = sender.shared_from_this()](const Result<void>& copied) {
      if (memory && copied) return unpack(*from);
      if (!wanted_.worker->is_torn_down()) put_back(*from);
      end(memory ? copied.error() : memory.error());
    };
    head_copy_ = std::make_unique<gpu::AsyncCopy>(
        wanted_.worker->cuda().copier(), Access::state(codec_.head),
        Access::state(parcel_.data).part(0, codec_.head.size()), std::move(on_end));
  }

  void put_back(EndpointState& sender) noexcept {
    mailbox().put_back(sender.source(), envelope_,
                       released_later(this->executor(), std::move(parcel_.data)),
                       std::move(parcel_.label));
  }

  void unpack(EndpointState& sender) noexcept {
    auto value = codec_.unpack(parcel_, sender);
    if (!value) return end(value.error().within("a message from " + sender.peer_address()));
    this->store(std::move(*value));
    this->mark_done(true);
  }

  void fail(const Error& error) noexcept override {
    const bool withdrawn = allocators_.any() && form_ != Form::probe &&
                           error.code() == Errc::cancelled && !this->cancel_reason() && !abandoned_;
    if (withdrawn && wanted_.ticket == 0) return this->executor().schedule(*this);
    end(error);
  }

  void end(const Error& error) noexcept {
    Job::unlink();
    if constexpr (std::same_as<E, RecvError>) {
      this->store(RecvError(error, std::move(buffer_)));
    } else {
      this->store(error);
    }
    this->mark_done(false);
  }

  void run() noexcept override {
    if (!reserved_at_) {
      label_.reset();
      return begin();
    }
    const DeviceAllocator* allocator =
        (label_ && label_->from_device ? allocators_.for_gpu : allocators_.for_host).get();
    if (allocator == nullptr) {
      form_ = C::form;
      return mailbox().post_reserved(*this, std::exchange(reserved_at_, nullptr)->source(),
                                     envelope_.order);
    }
    // Stay alive across the allocator call, which may cancel or drop this very receive.
    const Ref<OperationBase> alive(*this);
    const std::uint64_t size = envelope_.size;
    auto memory = guarded("the allocator", [&] { return allocator->allocate(size); });
    if (!reserved_at_) return;
    if (memory && memory->size() < size) {
      memory = make_error(Errc::invalid_argument, "it gave {} bytes", memory->size());
    }
    const auto sender = std::exchange(reserved_at_, nullptr);
    if (!memory) {
      const Error refusal =
          memory.error().within(fmt::format("the allocator refused {} bytes", size));
      codec_.rejects ? mailbox().reject(envelope_.order, refusal)
                     : mailbox().unreserve(envelope_.order);
      return end(refusal);
    }
    buffer_ = std::move(*memory);
    form_ = Form::into;
    mailbox().post_reserved(*this, sender->source(), envelope_.order);
  }

  /// Ends the receive if it is waiting in the ready queue rather than in the mailbox. Returns
  /// whether it did.
  bool end_between_steps(const Error& reason) noexcept {
    if (!reserved_at_ && !Job::linked()) return false;
    if (std::exchange(reserved_at_, nullptr)) mailbox().unreserve(envelope_.order);
    end(reason);
    return true;
  }

  [[nodiscard]] std::string wanted_text() const {
    return fmt::format("for {} from {}", tag_text(wanted_.pattern),
                       wanted_.endpoint ? wanted_.endpoint->peer_text() : "any peer");
  }
  [[nodiscard]] std::string subject() const { return "the receive " + wanted_text(); }
  [[nodiscard]] std::string waits_for() const override {
    return (bytes_arrived() > 0 ? "the rest of a message " : "a message ") + wanted_text();
  }

  void on_cancel() noexcept override {
    if (head_copy_) return;
    const Error reason = this->cancel_error(subject());
    if (!end_between_steps(reason)) mailbox().cancel(*this, reason);
  }

  [[nodiscard]] std::uint64_t progress() const noexcept override { return bytes_arrived(); }

  void on_stalled() noexcept override {
    if (head_copy_) return;
    const Error reason = stalled_error(subject());
    if (mailbox().give_up(*this, reason)) return;
    buffer_ = released_later(this->executor(), std::move(buffer_));
    mailbox().abandon(*this, reason);
  }

  void on_abandon() noexcept override {
    static const Error unread(Errc::cancelled, "the receive was dropped");
    abandoned_ = true;
    if (head_copy_) return;
    buffer_ = released_later(this->executor(), std::move(buffer_));
    if (!end_between_steps(unread)) mailbox().abandon(*this, unread);
  }

  void on_unobserved() noexcept override {
    if constexpr (C::form != Form::probe) {
      EndpointState* sender = wanted_.worker->find_endpoint(envelope_.source);
      if (sender == nullptr) return;
      codec_.repack(*this->outcome(), parcel_);
      put_back(*sender);
    }
  }

  Wanted wanted_;
  C codec_;
  DeviceAllocators allocators_;
  std::unique_ptr<gpu::AsyncCopy> head_copy_;
  std::shared_ptr<EndpointState> reserved_at_;  ///< Set while the message waits for the allocator.
  Parcel parcel_;
  bool abandoned_ = false;
};

template <class C>
auto receive_parcel(Wanted wanted, C codec = {}) {
  return ParcelReceive<C>::create(std::move(wanted), std::move(codec));
}

/// A codec whose value also names the sender.
template <class C>
struct WithSender : C {
  using Value = From<typename C::Value>;

  Result<Value> unpack(Parcel& parcel, EndpointState& sender) {
    FERRY_TRY(auto value, C::unpack(parcel, sender));
    return Value(std::move(value), sender.handle());
  }
};

}  // namespace ferry::detail
