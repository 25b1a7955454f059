#pragma once

#include <list>
#include <optional>

#include "actors/mailbox/mailbox.hpp"
#include "ferry/detail/handler.hpp"

namespace ferry::detail {

class EndpointState;

/// Starts the handlers of one peer's active messages in send order, from the ready queue. While too
/// many are unfinished, messages stay in the mailbox, and so hold the peer back.
class Dispatcher final : public Job {
 public:
  explicit Dispatcher(EndpointState& endpoint) noexcept : endpoint_(endpoint) {}

  /// For each task, and each reply that cannot be sent at once.
  void on_started() noexcept { ++unfinished_; }
  void on_finished() noexcept;
  [[nodiscard]] std::uint64_t unfinished() const noexcept { return unfinished_; }

  /// Any thread. Whether it holds a handle to the endpoint for the next message.
  [[nodiscard]] bool has_spare_handle() const noexcept { return has_spare_handle_; }

 private:
  /// A message whose handler waits for its payload.
  struct Fetch final : Watch {
    ~Fetch() override { unwatch(); }
    void run() noexcept override { owner->run(); }

    Dispatcher* owner = nullptr;
    Tag id;
    std::shared_ptr<Handler> handler;
    std::shared_ptr<Call> call;
    Future<ActiveMessage> message;
  };

  void run() noexcept override;
  void dispatch() noexcept;
  bool step() noexcept;
  bool hand_express(Parcel& parcel) noexcept;
  void hand_whole(Handler& handler, Parcel& parcel) noexcept;
  [[nodiscard]] bool allocates_for(const HandlerTable::Entry& entry) const noexcept;
  [[nodiscard]] bool at_limit() const noexcept;
  void fetch_ahead() noexcept;
  void start_fetch(Arrival& arrival, const HandlerTable::Entry& entry) noexcept;
  void finish_fetch() noexcept;
  void pass_on(Arrival& arrival) noexcept;
  [[nodiscard]] std::shared_ptr<Call> call_of(std::uint64_t number) const;
  [[nodiscard]] ActiveProbe probe_of(Arrival& arrival) const;

  template <class Argument>
  void invoke(Handler& handler, Argument& argument, Tag id, std::shared_ptr<Call> call) noexcept;
  void follow_up(Handled& handled, Tag id, std::shared_ptr<Call> call) noexcept;
  void conclude(Verdict verdict, Tag id, Call* call) noexcept;

  EndpointState& endpoint_;
  std::list<Fetch> fetches_;
  std::uint64_t unfinished_ = 0;

  /// A handle costs locked instructions, so one that a handler leaves in its message serves the
  /// next. Each run lets go of it if it is all that keeps the connection open, or that has ended.
  std::optional<ActiveMessage> spare_;
  std::atomic<bool> has_spare_handle_{false};
};

}  // namespace ferry::detail
