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
  bool step(std::optional<ActiveMessage>& reused) noexcept;
  void fetch_ahead() noexcept;
  void start_fetch(Arrival& arrival, std::shared_ptr<Handler> handler) noexcept;
  void finish_fetch() noexcept;
  void pass_on(Arrival& arrival) noexcept;
  [[nodiscard]] std::shared_ptr<Call> call_of(const Arrival& arrival) const;
  [[nodiscard]] ActiveProbe probe_of(Arrival& arrival) const;

  template <class Argument>
  void invoke(Handler& handler, Argument& argument, Tag id, std::shared_ptr<Call> call) noexcept;
  void follow_up(Handled& handled, Tag id, std::shared_ptr<Call> call) noexcept;
  void conclude(Verdict verdict, Tag id, Call* call) noexcept;
  void on_finished() noexcept;

  EndpointState& endpoint_;
  std::list<Fetch> fetches_;
  std::uint64_t unfinished_ = 0;  ///< Tasks, and replies that are not sent yet.
};

}  // namespace ferry::detail
