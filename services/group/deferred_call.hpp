#pragma once

#include "ferry/detail/origin.hpp"
#include "services/group/group_state.hpp"

// Lets a group's sends and receives be called before the connection to that member exists.

namespace ferry::detail {

/// A call on a member's endpoint, postponed until the connection exists. Once the call is made,
/// this passes on its result, and passes cancelling and dropping on to its future.
template <class T, class E>
class DeferredCall final : public Operation<T, E>, Deferred, Watch {
 public:
  /// Makes the call on the connection. Given an error instead, it returns a failed future, which
  /// holds any buffer that was to be sent.
  using Call = Function<Future<T, E>(const Result<const Endpoint*>&, Executor&)>;

  /// Any thread. `other` is a rank of the group.
  static Future<T, E> create(GroupState& group, int other, bool sends, Call call) {
    const auto begin = [](DeferredCall& deferred) {
      deferred.group_->defer(deferred.other_, deferred);
    };
    return launch<DeferredCall>(group.worker->loop(), begin, group, other, sends, std::move(call));
  }

  DeferredCall(Executor& executor, GroupState& group, int other, bool is_send, Call call)
      : Operation<T, E>(executor),
        group_(group.shared_from_this()),
        other_(other),
        call_(std::move(call)) {
    sends = is_send;
    ++member().deferred;
  }

 private:
  ~DeferredCall() override {
    if (made_.valid()) static_cast<void>(take_result(made_));
  }

  [[nodiscard]] Member& member() const noexcept { return **group_->member(other_); }

  [[nodiscard]] std::string waits_for() const override {
    return made_.valid() ? wait_for(operation_of(made_), this->executor())
                         : fmt::format("a connection to rank {}", other_);
  }

  void proceed(const Result<const Endpoint*>& connection) noexcept override {
    reached_ = connection.ok();
    // The call may run the inbox, and with it a request to cancel or drop this very operation.
    proceeding_ = true;
    {
      const OriginScope scope(origin_);
      made_ = call_(connection, this->executor());
    }
    proceeding_ = false;
    --member().deferred;
    watch(operation_of(made_), this->executor());
    if (abandoned) return on_abandon();
    if (this->cancel_reason()) on_cancel();
  }

  void run() noexcept override {
    call_ = {};
    this->store(std::move(operation_of(made_).outcome()));
    this->mark_done(!std::is_void_v<T> || !this->outcome());
  }

  void on_cancel() noexcept override {
    if (made_.valid()) return this->forward_cancel(operation_of(made_));
    if (proceeding_) return;
    group_->withdraw(other_, *this);
    proceed(this->cancel_error(fmt::format("the wait for a connection to rank {}", other_)));
  }

  void on_abandon() noexcept override {
    abandoned = true;
    if (sends || proceeding_) return;
    if (!made_.valid()) {
      group_->withdraw(other_, *this);
      --member().deferred;
    }
    unwatch();
    made_ = {};
    this->store(E(this->cancel_error("the receive")));
    this->mark_done(false);
  }

  void on_unobserved() noexcept override {
    if (sends && !reached_ && this->outcome().error().code() != Errc::cancelled) {
      group_->undelivered = this->outcome().error();
      this->executor().warn("a send that nobody awaits failed: " +
                            to_string(this->outcome().error()));
    }
    operation_of(made_).outcome() = std::move(this->outcome());
    made_ = {};
  }

  std::shared_ptr<GroupState> group_;
  int other_;
  Call call_;
  /// The caller's, which gives an active message its depth.
  Origin origin_ = current_origin;
  Future<T, E> made_;
  bool reached_ = false;
  bool proceeding_ = false;
};

/// Runs `call(connection, executor)`: at once if the connection exists and no earlier call is
/// waiting for it, and otherwise as a `DeferredCall`.
template <class T, class E, class F>
Future<T, E> with_member(GroupState& group, int rank, bool sends, F call) {
  const auto member = group.member(rank);
  if (!member) return call(member.error(), group.worker->loop());
  if (!(*member)->is_ready())
    return DeferredCall<T, E>::create(group, rank, sends, std::move(call));
  // NOLINTNEXTLINE(bugprone-unchecked-optional-access): both are set before it is ready.
  return call(sends ? &*(*member)->to : &*(*member)->from, group.worker->loop());
}

inline Future<Message> receive_from(GroupState& group, int rank, const TagPattern& pattern) {
  const auto call = [pattern](const Result<const Endpoint*>& connection, Executor& executor) {
    return connection ? (*connection)->recv(pattern)
                      : ready_future<Message>(executor, connection.error());
  };
  return with_member<Message, Error>(group, rank, false, call);
}

}  // namespace ferry::detail
