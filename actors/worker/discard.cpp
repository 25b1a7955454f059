// `discard`: drops the messages that match a pattern, and counts them.

#include "actors/endpoint/state.hpp"

namespace ferry {
namespace {

using namespace detail;

class DiscardOperation final : public Operation<std::uint64_t>, Receive {
 public:
  DiscardOperation(Executor& executor, Mailbox& mailbox, const TagPattern& pattern) noexcept
      : Operation(executor), Receive(Form::discard, pattern, {}), mailbox_(mailbox) {}

  void begin(Source* from) noexcept { mailbox_.post_discard(*this, from); }

 private:
  [[nodiscard]] std::string waits_for() const override {
    return "the end of a discard for " + tag_text(pattern_);
  }

  void finish(Tag /*tag*/, Buffer& /*data*/) noexcept override { ++count_; }
  void fail(const Error& /*error*/) noexcept override { complete(count_); }
  void on_cancel() noexcept override { mailbox_.cancel(*this, cancel_error("the discard")); }

  Mailbox& mailbox_;
  std::uint64_t count_ = 0;
};

}  // namespace

Future<std::uint64_t> Endpoint::discard(const TagPattern& pattern) const {
  EndpointState& endpoint = live(state_, "Endpoint");
  const auto begin = [state = state_](DiscardOperation& discard) {
    discard.begin(&state->source());
  };
  return launch<DiscardOperation>(endpoint.loop(), begin, endpoint.worker().mailbox(), pattern);
}

Future<std::uint64_t> Worker::discard(const TagPattern& pattern) const {
  WorkerState& worker = live(state_, "Worker");
  const auto begin = [state = state_](DiscardOperation& discard) {
    discard.begin(nullptr);
    state->ended_endpoints().drop_all_unused();
  };
  return launch<DiscardOperation>(worker.loop(), begin, worker.mailbox(), pattern);
}

}  // namespace ferry
