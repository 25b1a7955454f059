#include "services/group/collective/shrinking.hpp"

#include <algorithm>
#include <list>

#include "core/memory/fields.hpp"
#include "services/group/deferred_call.hpp"

namespace ferry::detail {
namespace {

std::string encode_ranks(const Survivors::Ranks& ranks) {
  std::string body;
  for (const int rank : ranks) append_field(body, rank);
  return body;
}

/// Empty unless they are ranks of the group, in ascending order.
Survivors::Ranks decode_ranks(std::string_view body, int size) {
  Survivors::Ranks ranks;
  for (int rank = 0; take_field(body, rank); ranks.push_back(rank)) {
    if (rank >= size || rank <= (ranks.empty() ? -1 : ranks.back())) return {};
  }
  return ranks;
}

}  // namespace

/// Keeps a group open for as long as a call of `shrink` runs, because survivors that have not heard
/// the decision yet would take a rank that has closed it for lost.
class Shrinking::KeepOpen : Immovable {
 public:
  explicit KeepOpen(std::shared_ptr<GroupState> its_group) : group(std::move(its_group)) {
    group->shrinking.is_kept_open_ = true;
  }
  ~KeepOpen() {
    group->shrinking.is_kept_open_ = false;
    finish_all<void>(group->shrinking.closers_, {});
  }

  const std::shared_ptr<GroupState> group;
};

class Shrinking::Wait final : public Pending<Group> {
 public:
  Wait(Executor& executor, std::shared_ptr<GroupState> group)
      : Pending(executor, "shrink()"), group_(std::move(group)) {}

 private:
  [[nodiscard]] std::string waits_for() const override {
    const Shrinking& shrinking = group_->shrinking;
    return shrinking.decision_
               ? "shrink(), which waits for the new group to meet"
               : fmt::format("shrink(), which waits for rank {}", shrinking.survivors_.awaited());
  }
  void on_cancel() noexcept override { finish(cancel_error(waits_for() + ',')); }

  std::shared_ptr<GroupState> group_;
};

Future<Group> Shrinking::start(const std::shared_ptr<GroupState>& group) {
  return launch<Wait>(
      group->worker->loop(), [group](Wait& wait) { group->shrinking.begin(wait); }, group);
}

void Shrinking::begin(Pending<Group>& caller) {
  if (const auto usable = group_.check_collectives(); !usable) return caller.finish(usable.error());
  if (auto made = std::exchange(unclaimed_, std::nullopt)) return caller.finish(std::move(*made));
  if (final_failure_) return caller.finish(*final_failure_);
  if (!callers_.empty() || (has_made_group_ && !is_running_))
    return caller.finish(Error(Errc::invalid_argument, "this group has been shrunk already"));
  callers_.push_back(caller);
  if (std::exchange(is_running_, true)) return;
  const auto group = group_.shared_from_this();
  spawn(group_.worker->loop(), shrink, group)
      .then([group](Result<Group> outcome) { group->shrinking.conclude(std::move(outcome)); })
      .detach();
}

void Shrinking::conclude(Result<Group> outcome) {
  is_running_ = false;
  if (!outcome && has_made_group_) final_failure_ = outcome.error();
  if (Pending<Group>* caller = callers_.pop_front()) return caller->finish(std::move(outcome));
  if (outcome && !is_closing_) unclaimed_ = std::move(*outcome);
}

// A rank that is lost or gives up meanwhile may be in the new group. Its first barrier finds that
// out, and it is then shrunk in turn.
Task<Result<Group>> Shrinking::shrink(std::shared_ptr<GroupState> group) {
  const TimePoint deadline = Clock::now() + group->options.collective_timeout.get();
  std::vector<Group> superseded;
  std::list<KeepOpen> kept_open;
  while (true) {
    kept_open.emplace_back(group);
    auto smaller = co_await group->shrinking.make_group(deadline);
    if (!smaller) co_return smaller.error().within("cannot shrink the group");
    const auto met = co_await smaller->barrier().timeout(deadline - Clock::now());
    if (met) co_return std::move(smaller);
    if (Clock::now() >= deadline) co_return met.error().within("cannot shrink the group");
    group = Access::state(*smaller);
    superseded.push_back(std::move(*smaller));
  }
}

Task<Result<Group>> Shrinking::make_group(TimePoint deadline) {
  group_.collectives.break_after_last(
      make_error(Errc::refused, "rank {} has called shrink()", group_.rank));
  has_joined_ = true;
  for (int rank = 0; rank < group_.size(); ++rank) {
    const Endpoint* connection = group_.connection_to(rank);
    if (connection != nullptr && !connection->is_open()) note_lost({rank});
  }
  if (!decision_) {
    auto* waiting = new Pending<void>(group_.worker->loop(), "the search for survivors");
    undecided_.push_back(*waiting);
    auto deciding = future_of(*waiting);
    advance();
    const auto decided = co_await std::move(deciding).timeout(deadline - Clock::now());
    if (!decided)
      co_return make_error(decided.error().code(), "{}, while it waited for rank {}",
                           decided.error().message(), survivors_.awaited());
  }
  const Survivors::Ranks ranks = decision_.value_or(Survivors::Decision()).ranks;
  if (!std::ranges::binary_search(ranks, group_.rank))
    co_return make_error(Errc::refused, "the others have taken rank {} for lost", group_.rank);
  has_made_group_ = true;
  co_return group_.make_subgroup(ranks, "shrink");
}

void Shrinking::advance() {
  if (!has_joined_ || decision_) return;
  // When this side stops, every peer looks lost, which must not pass for a decision.
  if (group_.worker->is_stopping()) return finish_all<void>(undecided_, worker_stopped_error());
  if (is_closed_) return finish_all<void>(undecided_, Error(Errc::closed, "the group was closed"));
  if (auto decision = survivors_.advance(*this)) decide(std::move(*decision));
}

void Shrinking::decide(Survivors::Decision decision) {
  if (decision_) return;
  decision_ = std::move(decision);
  for (int rank = 0; rank < group_.size(); ++rank) tell_decision(rank);
  finish_all<void>(undecided_, {});
}

void Shrinking::tell_decision(int rank) {
  const Endpoint* connection = group_.connection_to(rank);
  if (connection == nullptr || !decision_) return;
  send_notice(group_, *connection,
              survivors_.has_report_from(rank) ? NoticeKind::answer : NoticeKind::decision,
              pack(decision_->decider) + encode_ranks(decision_->ranks));
}

void Shrinking::on_connected(int rank) {
  const Endpoint* connection = group_.connection_to(rank);
  if (connection == nullptr || group_.version_1_rank) return;
  if (!lost_.empty())
    send_notice(group_, *connection, NoticeKind::lost, encode_ranks({lost_.begin(), lost_.end()}));
  tell_decision(rank);
  connection->on_close([weak = group_.weak_from_this(), rank](const Error& ending) {
    if (const auto group = weak.lock()) group->shrinking.on_ended(rank, ending);
  });
}

void Shrinking::on_ended(int rank, const Error& ending) {
  // A rank that has closed the group may have reported before that.
  const bool has_left = ending.code() == Errc::peer_closed && has_joined_ && !decision_;
  if (ending.code() == Errc::peer_lost || has_left) note_lost({rank});
  advance();
}

void Shrinking::note_lost(const Survivors::Ranks& ranks) {
  Survivors::Ranks news;
  for (const int rank : ranks) {
    if (rank != group_.rank && lost_.insert(rank).second) news.push_back(rank);
  }
  for (int rank = 0; !news.empty() && rank < group_.size(); ++rank) {
    if (const Endpoint* connection = group_.connection_to(rank))
      send_notice(group_, *connection, NoticeKind::lost, encode_ranks(news));
  }
}

void Shrinking::on_notice(int from, NoticeKind kind, std::string_view body) {
  const bool is_decision = kind == NoticeKind::decision || kind == NoticeKind::answer;
  int decider = 0;
  if (is_decision && !take_field(body, decider)) return;
  Survivors::Ranks ranks = decode_ranks(body, group_.size());
  if (ranks.empty() || lost_.contains(from)) return;
  if (kind == NoticeKind::lost) {
    note_lost(ranks);
  } else if (kind == NoticeKind::report) {
    survivors_.on_report(from, std::move(ranks));
    tell_decision(from);
  } else if (is_decision && std::ranges::binary_search(ranks, group_.rank)) {
    survivors_.on_decision(from, {decider, std::move(ranks)}, kind == NoticeKind::answer);
  } else if (is_decision) {
    decide({decider, std::move(ranks)});
  }
  advance();
}

bool Shrinking::is_gone(int rank) {
  const Endpoint* connection = group_.connection_to(rank);
  if (connection != nullptr ? !connection->is_open() : (*group_.member(rank))->is_settled())
    note_lost({rank});
  if (lost_.contains(rank)) return true;
  if (connection != nullptr || !dialled_.insert(rank).second) return false;
  const auto conclude = [group = group_.shared_from_this(), rank](const Result<void>& made) {
    if (!made) group->shrinking.on_ended(rank, made.error());
  };
  connection_made(group_, rank).then(conclude).detach();
  return false;
}

void Shrinking::send_report(int rank, const Survivors::Ranks& alive) {
  auto send = [group = group_.shared_from_this(), rank,
               body = encode_ranks(alive)](const Result<void>& made) {
    if (made) send_notice(*group, *group->connection_to(rank), NoticeKind::report, body);
  };
  connection_made(group_, rank).then(std::move(send)).detach();
}

Task<void> Shrinking::close(TimePoint deadline) {
  is_closing_ = true;
  unclaimed_.reset();
  if (is_kept_open_ && (decision_ || !callers_.empty())) {
    auto* waiting = new Pending<void>(group_.worker->loop(), "the wait for shrink()");
    closers_.push_back(*waiting);
    static_cast<void>(co_await future_of(*waiting).timeout(deadline - Clock::now()));
  }
  is_closed_ = true;
  advance();
}

}  // namespace ferry::detail
