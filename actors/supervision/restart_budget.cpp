#include "actors/supervision/restart_budget.hpp"

#include <algorithm>

#include "core/config/units.hpp"
#include "core/diagnostics/error.hpp"

namespace ferry::detail {
namespace {

/// More doublings than this change no pause.
constexpr std::size_t most_remembered_restarts = 64;

/// Failed starts that do not count have no other limit on their rate.
constexpr Nanoseconds least_pause_after_uncounted_start = std::chrono::milliseconds(10);

bool says_peer_has_gone(Errc code) noexcept {
  return code == Errc::peer_lost || code == Errc::peer_closed;
}

/// Whether a start can fail this way because it chose a lost node, or found no other.
bool says_no_node_answered(Errc code) noexcept {
  return says_peer_has_gone(code) || code == Errc::refused || code == Errc::timed_out ||
         code == Errc::not_found;
}

}  // namespace

Nanoseconds pause_after(const Backoff& backoff, std::size_t earlier) noexcept {
  Nanoseconds pause = backoff.first.get();
  for (; earlier > 0 && pause.count() > 0 && pause < backoff.most.get(); --earlier) pause *= 2;
  return std::min(pause, backoff.most.get());
}

// An incarnation that began after a loss was counted shows a new loss, even of the same node.
bool RestartBudget::follows_from_counted_loss(TimePoint now, const ChildHistory& child,
                                              Errc code) const {
  return std::ranges::any_of(causes_, [&](const Cause& cause) {
    if (!cause.loss) return false;
    if (!child.node) return says_no_node_answered(code) && now - child.last_exit <= period_;
    return says_peer_has_gone(code) && *child.node == *cause.loss &&
           child.start_began < cause.counted;
  });
}

std::optional<TimePoint> RestartBudget::take(TimePoint now, ChildHistory& child, Errc code) {
  std::erase_if(causes_, [&](const Cause& cause) { return now - cause.counted > period_; });
  const bool counts = !follows_from_counted_loss(now, child, code);
  if (counts && causes_.size() >= max_restarts_) return std::nullopt;
  if (counts) causes_.push_back({now, says_peer_has_gone(code) ? child.node : std::nullopt});

  std::erase_if(child.restarts, [&](TimePoint earlier) { return now - earlier > period_; });
  const std::size_t earlier = child.restarts.size();
  if (earlier == most_remembered_restarts) child.restarts.erase(child.restarts.begin());
  child.restarts.push_back(now);
  if (first_at_once_ && earlier == 0) return now;
  const Nanoseconds pause = pause_after(backoff_, first_at_once_ ? earlier - 1 : earlier);
  return now + (counts || child.node ? pause : std::max(pause, least_pause_after_uncounted_start));
}

std::string RestartBudget::to_string() const {
  return fmt::format("{} restarts within {}", max_restarts_, format_duration(period_));
}

}  // namespace ferry::detail
