#pragma once

#include "actors/endpoint/state.hpp"
#include "actors/worker/regions/region_state.hpp"
#include "ferry/remote_region.hpp"

// The operations behind remote memory access: open, put, get and atomics.

namespace ferry::detail {

/// The state of a `RemoteRegion`: an opened key, shared by the handles and the accesses that use
/// it.
class RemoteState : Immovable {
 public:
  explicit RemoteState(EndpointState& its_endpoint)
      : endpoint(its_endpoint), handle_(its_endpoint.handle()) {}

  ~RemoteState() {
    endpoint.loop().submit([state = endpoint.shared_from_this(), last = std::move(imported)] {
      state->session().accesses().forget(*last);
    });
  }

  EndpointState& endpoint;

  // `imported->terms` and `why_served` are set before the first handle exists, and then never
  // change.
  std::unique_ptr<ImportedKey> imported = std::make_unique<ImportedKey>();
  std::optional<std::string> why_served;

 private:
  Endpoint handle_;
};

/// The local memory of an access: a buffer that the access owns, or a region that it shares.
struct LocalSide {
  Slice memory;
  std::shared_ptr<RegionState> region;
  std::vector<Transfer> ranges;  ///< Only with `region`. A buffer is a single range.
  bool is_empty_batch = false;
};

/// The part of a remote access that does not depend on its result type.
class AccessBase : public RemoteAccess, public Job {
 public:
  void set_single_range(std::size_t remote_offset);
  void set_atomic(std::size_t offset, const Atomic& atomic);
  void set_secret(const Nonce& secret);

  /// Makes this the access that closes a batch. It begins `part` before itself.
  void add_part(Future<void> future, AccessBase& part);

  /// Any thread. Takes the access's place in the send quota. `copied` is the number of bytes that
  /// Ferry allocated for the access.
  Result<void> admit(std::uint64_t copied);

 protected:
  AccessBase(Verb verb, std::shared_ptr<RemoteState> remote, LocalSide local);

  [[nodiscard]] EndpointState& endpoint() const noexcept { return *endpoint_; }

  void begin() noexcept;
  void cancel(const Error& reason) noexcept;
  [[nodiscard]] std::uint64_t transfer_progress() const noexcept;
  /// Tries to stop a stalled access. Returns false if a GPU or a network adapter is still using its
  /// memory.
  [[nodiscard]] bool interrupt(const Error& reason) noexcept;

  /// Releases the quota and every reference except the local buffer, and returns the outcome.
  Result<void> wind_up() noexcept;

  std::shared_ptr<RemoteState> remote_;
  LocalSide local_side_;

  /// The peer's answer to an open or an atomic.
  union Answer {
    Opened terms;
    std::uint64_t word;
  } answer_{};

 private:
  void finish(const Result<void>& outcome) noexcept override;
  [[nodiscard]] Result<void> outcome_of_batch() const override;

  struct BatchPart {
    Future<void> future;
    AccessBase* access;
  };

  std::shared_ptr<EndpointState> endpoint_;
  std::vector<BatchPart> parts_;
  bool is_get_;  ///< Kept because `verb_` changes once only the signal remains to be sent.
  bool is_part_ = false;
  Transfer single_range_;
  std::optional<Result<void>> result_;
  std::optional<std::uint64_t> quota_taken_;
};

/// Stores the terms of a key that has just been opened, and maps its memory if possible. If not,
/// sets `why_served` to the reason.
void adopt_terms(RemoteState& remote, const Opened& terms);

/// Makes the error of a failed access. If `E` has a buffer, `memory` is returned in it.
template <class E>
E failure_with(const Error& error, Slice&& memory) {
  if constexpr (std::same_as<E, Error>) {
    return error;
  } else {
    return E(error, Access::make<decltype(E::buffer)>(std::move(memory)));
  }
}

template <class T, class E = Error>
class AccessOperation final : public Operation<T, E>, public AccessBase {
 public:
  AccessOperation(Verb verb, const std::shared_ptr<RemoteState>& remote, LocalSide local = {})
      : Operation<T, E>(remote->endpoint.loop()), AccessBase(verb, remote, std::move(local)) {}

  /// Any thread. Starts the access; call it after the setters.
  Future<T, E> launch(std::uint64_t copied = 0) {
    if (const auto admitted = admit(copied); !admitted) return refuse(admitted.error());
    return launch_admitted();
  }
  Future<T, E> launch_admitted() {
    this->start([this] { begin(); });
    return future_of(*this);
  }

  /// Fails the access without starting it. Call it instead of `launch`.
  Future<T, E> refuse(const Error& error) {
    hold_.reset();
    local_memory_ = {};
    remote_.reset();
    local_side_.region.reset();
    this->complete(failure_with<E>(error, std::move(local_side_.memory)));
    return future_of(*this);
  }

 private:
  void run() noexcept override {
    auto remote = remote_;
    const Result<void> outcome = wind_up();
    if (given_up_) return this->release();
    Slice memory = std::move(local_side_.memory);
    if (!outcome) return this->complete(failure_with<E>(outcome.error(), std::move(memory)));
    if constexpr (std::same_as<T, RemoteRegion>) {
      adopt_terms(*remote, answer_.terms);
      this->complete(Access::make<RemoteRegion>(std::move(remote)));
    } else if constexpr (std::same_as<T, Buffer>) {
      this->complete(Access::make<Buffer>(std::move(memory)));
    } else if constexpr (std::is_void_v<T>) {
      memory = {};
      this->complete();
    } else {
      this->complete(static_cast<T>(answer_.word));
    }
  }

  [[nodiscard]] std::string waits_for() const override {
    return "an access to memory of " + endpoint().peer_text();
  }
  void on_cancel() noexcept override {
    AccessBase::cancel(this->cancel_error("the access to memory of " + endpoint().peer_address()));
  }
  [[nodiscard]] std::uint64_t progress() const noexcept override { return transfer_progress(); }
  void on_stalled() noexcept override {
    const Error reason = this->cancel_error("the access to memory of " + endpoint().peer_address() +
                                            ", which has begun and can still take effect,");
    if (interrupt(reason)) return;
    // Fail the future only. The operation and its memory stay alive until the hardware has
    // finished.
    given_up_ = true;
    this->retain();
    this->complete(failure_with<E>(reason, {}));
  }
  void on_abandon() noexcept override {
    if (!writes() && !is_batch_) on_cancel();
  }
  void on_unobserved() noexcept override {
    const Error& error = this->outcome().error();
    if (error.code() != Errc::cancelled && (writes() || is_batch_))
      endpoint().on_dropped_access_failed(error, lost());
  }

  bool is_batch_ = local_side_.region != nullptr || local_side_.is_empty_batch;
};

}  // namespace ferry::detail
