#include "actors/endpoint/connecting/dial_plan.hpp"

#include <algorithm>
#include <array>

#include "core/diagnostics/text.hpp"
#include "core/runtime/task_set.hpp"
#include "ferry/detail/spawn.hpp"
#include "ferry/try.hpp"

namespace ferry::detail {
namespace {

constexpr std::chrono::milliseconds attempt_delay{250};

/// The longest that `connect_timeout` can be.
constexpr std::chrono::hours longest_dial{24};

Task<Result<DialledSocket>> connect_target(Loop* loop, std::string target,
                                           std::vector<std::string> excluded) {
  FERRY_CO_TRY(const auto addresses, co_await resolve(*loop, target));
  if (addresses.size() > 1) {
    DialPlan plan;
    plan.targets = in_dialling_order(addresses);
    plan.excluded = std::move(excluded);
    FERRY_CO_TRY(DialledSocket dialled, co_await connect_first(*loop, plan));
    dialled.target = 0;
    co_return std::move(dialled);
  }
  DialledSocket dialled;
  dialled.address = addresses.front();
  if (!excluded.empty() && std::ranges::count(excluded, dialled.address.to_string()) > 0) {
    co_return Error(Errc::refused, "something else listens there",
                    std::make_error_code(std::errc::connection_refused));
  }
  FERRY_CO_TRY(dialled.socket, co_await connect_socket(*loop, dialled.address));
  co_return std::move(dialled);
}

Error summarize_attempts(const DialPlan& plan, const std::vector<Error>& errors) {
  std::vector<std::string> parts;
  parts.reserve(errors.size());
  for (std::size_t index = 0; index < errors.size(); ++index)
    parts.push_back(fmt::format("{}: {}", printable(plan.targets[index]), errors[index].message()));
  // An IP version that this machine lacks says nothing about the peer.
  const auto telling = std::ranges::find_if(errors, [](const Error& error) {
    return error.error_code() != std::errc::address_family_not_supported;
  });
  const Error& first = telling != errors.end() ? *telling : errors.front();
  return {first.code(), joined(parts, "; "), first.error_code()};
}

}  // namespace

std::vector<std::string> in_dialling_order(const std::vector<SocketAddress>& addresses) {
  std::array<std::vector<std::string>, 2> by_version;
  for (const SocketAddress& address : addresses) {
    auto& list = by_version[address.family() == addresses.front().family() ? 0 : 1];
    if (std::ranges::count(list, address.to_string()) == 0) list.push_back(address.to_string());
  }
  std::vector<std::string> ordered;
  for (std::size_t index = 0; index < addresses.size(); ++index) {
    for (const auto& list : by_version) {
      if (index < list.size()) ordered.push_back(list[index]);
    }
  }
  return ordered;
}

Task<Result<DialledSocket>> connect_first(Loop& loop, const DialPlan& plan) {
  const std::size_t count = plan.targets.size();
  if (count == 1 && !plan.limit)
    co_return co_await connect_target(&loop, plan.targets.front(), plan.excluded);
  std::vector<Error> errors(count, Error(Errc::timed_out, "no answer"));
  TaskSet<DialledSocket> attempts(loop);
  Nanoseconds limit = plan.limit.value_or(longest_dial);
  TimePoint last_start;
  for (std::size_t failed = 0; failed < count;) {
    if (attempts.size() < count) {
      attempts.add(
          spawn(loop, connect_target, &loop, plan.targets[attempts.size()], plan.excluded));
      last_start = Clock::now();
    }
    const bool is_last = attempts.size() == count;
    const Nanoseconds wait = is_last ? last_start + limit - Clock::now() : attempt_delay;
    auto ended = co_await attempts.next(wait);
    if (!ended && is_last) break;
    if (!ended) continue;
    if (ended->outcome) {
      ended->outcome->target = ended->index;
      ended->outcome->has_others |= count > 1;
      co_return std::move(ended->outcome);
    }
    errors[ended->index] = ended->outcome.error();
    if (errors.front().error_code() == std::errc::connection_refused)
      limit = plan.limit_after_refusal.value_or(limit);
    ++failed;
  }
  co_return summarize_attempts(plan, errors);
}

}  // namespace ferry::detail
