#pragma once

#include "actors/endpoint/state.hpp"
#include "actors/worker/regions/region_state.hpp"
#include "ferry/remote_region.hpp"

namespace ferry::detail {

/// An opened key, shared by its handles and its accesses.
class RemoteState : Immovable {
 public:
  explicit RemoteState(EndpointState& its_endpoint)
      : endpoint(its_endpoint), handle_(its_endpoint.handle()) {}

  ~RemoteState() {
    endpoint.loop().submit([state = endpoint.shared_from_this(), last = std::move(window)] {
      state->session().accesses().forget(*last);
    });
  }

  EndpointState& endpoint;

  // The window's terms and the reason are fixed before there is a handle.
  std::unique_ptr<Window> window = std::make_unique<Window>();
  std::optional<std::string> why_served;

 private:
  Endpoint handle_;
};

/// The local side of an access. It owns its memory, or shares it.
struct LocalSide {
  Slice memory;
  std::shared_ptr<RegionState> region;
  std::vector<Transfer> ranges;  ///< For a region; otherwise there is one range.
};

/// What every kind of remote access has in common, up to making its result.
class AccessBase : public RemoteAccess, public Job {
 public:
  void set_single_range(std::size_t remote_offset);
  void set_atomic(std::size_t offset, const Atomic& atomic);
  void set_secret(const Nonce& secret);

 protected:
  AccessBase(Verb verb, std::shared_ptr<RemoteState> remote, LocalSide local);

  [[nodiscard]] EndpointState& endpoint() const noexcept { return *endpoint_; }

  /// Any thread. `copied` is how much memory Ferry allocated for it.
  Result<void> admit(std::uint64_t copied);
  void begin() noexcept;
  void cancel(const Error& reason) noexcept;
  [[nodiscard]] std::uint64_t transfer_progress() const noexcept;
  /// False if it goes on, because a GPU or an adapter has its memory.
  [[nodiscard]] bool interrupt(const Error& reason) noexcept;

  /// Lets go of all but the local memory, and returns the outcome.
  Result<void> wind_up() noexcept;

  std::shared_ptr<RemoteState> remote_;
  LocalSide local_side_;

  /// What an open or an atomic was answered with.
  union Answer {
    Opened terms;
    std::uint64_t word;
  } answer_{};

 private:
  void finish(const Result<void>& outcome) noexcept override;

  std::shared_ptr<EndpointState> endpoint_;
  bool is_get_;  ///< `verb_` changes when only its signal is left.
  Transfer single_range_;
  std::optional<Result<void>> ending_;
  std::optional<std::uint64_t> quota_taken_;
};

/// Maps the memory of a key that has just been opened, if that is possible.
void adopt_terms(RemoteState& remote, const Opened& terms);

/// The error of a failed access, with its buffer if `E` gives that back.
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

  /// Any thread, once it is set up.
  Future<T, E> launch(std::uint64_t copied = 0) {
    if (const auto admitted = admit(copied); !admitted) return refuse(admitted.error());
    this->start([this] { begin(); });
    return future_of(*this);
  }

  /// In place of `launch`, for one that has failed its checks.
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

  void on_cancel() noexcept override {
    AccessBase::cancel(this->cancel_error("the access to memory of " + endpoint().peer_address()));
  }
  [[nodiscard]] std::uint64_t progress() const noexcept override { return transfer_progress(); }
  void on_stalled() noexcept override {
    const Error reason = this->cancel_error("the access to memory of " + endpoint().peer_address() +
                                            ", which has begun and can still take effect,");
    if (interrupt(reason)) return;
    // Only the wait ends. The access keeps itself and its memory until the hardware has finished.
    given_up_ = true;
    this->retain();
    this->complete(failure_with<E>(reason, {}));
  }
  void on_abandon() noexcept override {
    if (!writes() && !local_side_.region) on_cancel();
  }
  void on_unobserved() noexcept override {
    const Error& error = this->outcome().error();
    if (error.code() != Errc::cancelled && (writes() || is_batch_))
      endpoint().on_dropped_access_failed(error, lost());
  }

  bool is_batch_ = local_side_.region != nullptr;
};

}  // namespace ferry::detail
