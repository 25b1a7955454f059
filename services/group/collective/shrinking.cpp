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
class Shrinking::Call : Immovable {
 public:
  explicit Call(std::shared_ptr<GroupState> its_group) : group(std::move(its_group)) {
    group->shrinking.in_call_ = true;
  }
  ~Call() {
    group->shrinking.in_call_ = false;
    finish_all<void>(group->shrinking.closers_, {});
  }

  const std::shared_ptr<GroupState> group;
};

// A rank that is lost meanwhile may be in the new group. Its first barrier finds that out, and it
// is then shrunk in turn.
Task<Result<Group>> Shrinking::shrink(std::shared_ptr<GroupState> group) {
  FERRY_CO_TRY(group->check_collectives());
  if (group->shrinking.in_call_ || group->shrinking.has_made_group_)
    co_return Error(Errc::invalid_argument, "shrink() has been called on this group already");
  const TimePoint deadline = Clock::now() + group->options.collective_timeout.get();
  std::vector<Group> superseded;
  std::list<Call> calls;
  while (true) {
    calls.emplace_back(group);
    auto smaller = co_await group->shrinking.make_group(deadline);
    if (!smaller) co_return smaller.error().within("cannot shrink the group");
    const auto met = co_await smaller->barrier().timeout(deadline - Clock::now());
    if (met) co_return std::move(smaller);
    if (met.error().code() != Errc::peer_lost && met.error().code() != Errc::refused)
      co_return met.error().within("cannot shrink the group");
    group = Access::state(*smaller);
    superseded.push_back(std::move(*smaller));
  }
}

Task<Result<Group>> Shrinking::make_group(TimePoint deadline) {
  group_.collectives.break_after_last(
      make_error(Errc::refused, "rank {} has called shrink()", group_.rank));
  takes_part_ = true;
  advance();
  if (!decision_) {
    auto* waiting = new Pending<void>(group_.worker->loop(), "it");
    undecided_.push_back(*waiting);
    const auto decided = co_await future_of(*waiting).timeout(deadline - Clock::now());
    if (!decided)
      co_return decided.error().within(fmt::format("it waits for rank {}", survivors_.awaited()));
  }
  const Survivors::Ranks ranks = decision_.value_or(Survivors::Ranks());
  if (!std::ranges::binary_search(ranks, group_.rank))
    co_return make_error(Errc::refused, "the others have taken rank {} for lost", group_.rank);
  has_made_group_ = true;
  co_return group_.make_subgroup(ranks, "shrink");
}

void Shrinking::advance() {
  if (!takes_part_ || decision_) return;
  if (auto ranks = survivors_.advance(*this)) decide(std::move(*ranks));
}

void Shrinking::decide(Survivors::Ranks ranks) {
  if (decision_) return;
  decision_ = std::move(ranks);
  for (int rank = 0; rank < group_.size(); ++rank) on_connected(rank);
  finish_all<void>(undecided_, {});
}

void Shrinking::on_connected(int rank) {
  if (const Endpoint* connection = group_.connection_to(rank); connection != nullptr && decision_)
    send_notice(group_, *connection, NoticeKind::survivors, encode_ranks(*decision_));
}

void Shrinking::on_notice(int from, NoticeKind kind, std::string_view body) {
  Survivors::Ranks ranks = decode_ranks(body, group_.size());
  if (kind == NoticeKind::query) {
    survivors_.on_query(from);
  } else if (kind == NoticeKind::report && !ranks.empty()) {
    survivors_.on_report(from, std::move(ranks));
  } else if (kind == NoticeKind::survivors && !ranks.empty()) {
    decide(std::move(ranks));
  }
  advance();
}

bool Shrinking::is_gone(int rank) {
  const Endpoint* connection = group_.connection_to(rank);
  if (connection != nullptr ? !connection->is_open() : (*group_.member(rank))->is_settled())
    return true;
  if (!watched_.insert(rank).second) return false;
  const auto look_again = [weak = group_.weak_from_this()](const Error& /*ending*/) {
    if (const auto group = weak.lock()) group->shrinking.advance();
  };
  const auto watch = [group = group_.shared_from_this(), rank,
                      look_again](const Result<void>& made) {
    made ? group->connection_to(rank)->on_close(look_again) : look_again(made.error());
  };
  connection_made(group_, rank).then(watch).detach();
  return false;
}

void Shrinking::send_report(int rank, const Survivors::Ranks& alive) {
  send_when_connected(rank, NoticeKind::report, encode_ranks(alive));
}

void Shrinking::send_query(int rank) { send_when_connected(rank, NoticeKind::query, {}); }

void Shrinking::send_when_connected(int rank, NoticeKind kind, std::string body) {
  auto send = [group = group_.shared_from_this(), rank, kind,
               body = std::move(body)](const Result<void>& made) {
    if (made) send_notice(*group, *group->connection_to(rank), kind, body);
  };
  connection_made(group_, rank).then(std::move(send)).detach();
}

Task<void> Shrinking::close(TimePoint deadline) {
  if (in_call_) {
    auto* waiting = new Pending<void>(group_.worker->loop(), "the wait for shrink()");
    closers_.push_back(*waiting);
    static_cast<void>(co_await future_of(*waiting).timeout(deadline - Clock::now()));
  }
  // Closing makes every peer look lost, which must not pass for a decision.
  takes_part_ = false;
  finish_all<void>(undecided_, Error(Errc::closed, "the group was closed"));
}

}  // namespace ferry::detail
