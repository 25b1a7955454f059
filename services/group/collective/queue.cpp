#include "services/group/collective/queue.hpp"

#include "core/config/units.hpp"
#include "core/diagnostics/text.hpp"
#include "core/memory/fields.hpp"
#include "services/group/collective/notices.hpp"
#include "services/group/deferred_call.hpp"

namespace ferry::detail {
namespace {

constexpr std::size_t most_unfinished = 65536;

/// A peer may have left because another rank was lost. This is how long its notice, or another
/// rank's, has to arrive and name that one, before the peer itself is blamed.
constexpr std::chrono::milliseconds notice_grace{100};

}  // namespace

CollectiveQueue::CollectiveQueue(GroupState& group, Nanoseconds timeout)
    : group_(group), timeout_(timeout), alarm_([this] { on_alarm(); }) {}

std::uint64_t CollectiveQueue::add(Collective& collective) {
  unfinished_.push_back(collective);
  ++last_number_;
  if (++count_ > most_unfinished) [[unlikely]] {
    break_from(last_number_, make_error(Errc::queue_full, "rank {} has {} collectives in flight",
                                        group_.rank, most_unfinished));
  }
  return last_number_;
}

void CollectiveQueue::remove(Collective& collective) noexcept {
  List<Collective>::remove(collective);
  --count_;
  for (Collective* next = unfinished_.front(); next != nullptr && admits(next->number());
       next = unfinished_.after(*next)) {
    if (!next->has_started()) group_.worker->loop().schedule(*next);
  }
  if (count_ > 0) return;
  alarm_.stop();
  finish_all<void>(closers_, {});
  if (!cause_ || discards_leftovers_) return;
  // Deferred, because a discard can run the inbox.
  group_.worker->loop().defer([this, alive = group_.shared_from_this()] {
    if (count_ > 0 || last_number_ + 1 < broken_from_ || std::exchange(discards_leftovers_, true))
      return;
    for (int rank = 0; rank < group_.size(); ++rank) discard_leftovers(rank);
  });
}

TimePoint CollectiveQueue::start_deadline() {
  const TimePoint deadline = Clock::now() + timeout_;
  if (!alarm_.running()) group_.worker->loop().start(alarm_, deadline);
  return deadline;
}

void CollectiveQueue::on_alarm() {
  for (Collective* each = unfinished_.front(); each != nullptr; each = unfinished_.after(*each)) {
    const auto deadline = each->deadline();
    if (!deadline) continue;
    if (*deadline > Clock::now()) return group_.worker->loop().start(alarm_, *deadline);
    return each->cancel(make_error(Errc::timed_out,
                                   "{} timed out after the collective_timeout of {}",
                                   each->subject(), format_duration(timeout_)));
  }
}

void CollectiveQueue::on_peer_lost(std::uint64_t number, const Error& error) {
  if (cause_) return break_from(number, error);
  const auto blame = [this, alive = group_.shared_from_this(), number, error](const Result<void>&) {
    break_from(number, error);
  };
  sleep_until(group_.worker->loop(), Clock::now() + notice_grace).then(blame).detach();
}

void CollectiveQueue::break_from(std::uint64_t number, const Error& cause) {
  if (failure_of(number) != nullptr) return;
  if (!cause_) cause_ = cause;
  broken_from_ = number;
  // The others are told first, because the application may exit when it gets the error.
  for (int rank = 0; rank < group_.size(); ++rank) tell(rank);
  for (const Butterfly::Round& round : group_.butterfly.rounds()) group_.connect(round.peer);
  for (Collective* each = unfinished_.front(); each != nullptr; each = unfinished_.after(*each)) {
    if (each->number() >= number) group_.worker->loop().schedule(*each);
  }
}

void CollectiveQueue::tell(int rank) {
  if (const Endpoint* connection = group_.connection_to(rank); connection != nullptr && cause_) {
    send_notice(group_, *connection, NoticeKind::broken,
                pack(broken_from_, cause_->code(), cause_->message()));
  }
}

void CollectiveQueue::on_notice(std::string_view body) {
  std::uint64_t number = 0;
  Errc code{};
  std::string sentence;
  if (unpack(body, number, code, sentence)) break_from(number, Error(code, printable(sentence)));
}

void CollectiveQueue::on_connected(int rank) {
  tell(rank);
  if (discards_leftovers_) discard_leftovers(rank);
}

// What a peer has sent for collectives that never ran here would count against the budget for ever.
void CollectiveQueue::discard_leftovers(int rank) {
  const Endpoint* connection = group_.connection_to(rank);
  if (connection == nullptr) return;
  connection->discard(any_tag.in(barrier_channel)).detach();
  for (std::uint32_t index = 0; cause_ && index < collective_channels; ++index)
    connection->discard(any_tag.in(collective_channel(index))).detach();
}

Future<void> CollectiveQueue::emptied() {
  if (count_ == 0) return ready_future<void>(group_.worker->loop());
  auto* waiting = new Pending<void>(group_.worker->loop(), "the wait for a group's collectives");
  closers_.push_back(*waiting);
  return future_of(*waiting);
}

Task<Result<void>> CollectiveQueue::close(TimePoint deadline) {
  closing_ = true;
  for (Collective* each = unfinished_.front(); each != nullptr; each = unfinished_.after(*each))
    group_.worker->loop().schedule(*each);
  static_cast<void>(co_await emptied().timeout(deadline - Clock::now()));
  if (const Collective* oldest = unfinished_.front()) {
    break_from(oldest->number(),
               make_error(Errc::closed, "rank {} has closed the group", group_.rank));
  }
  FERRY_CO_TRY(co_await emptied());
  for (const Butterfly::Round& round : group_.butterfly.rounds()) {
    if (!cause_) break;
    auto connecting = connection_made(group_, round.peer).timeout(deadline - Clock::now());
    static_cast<void>(co_await connecting);
  }
  if (std::exchange(discards_leftovers_, true)) co_return {};
  for (int rank = 0; rank < group_.size(); ++rank) discard_leftovers(rank);
  co_return {};
}

}  // namespace ferry::detail
