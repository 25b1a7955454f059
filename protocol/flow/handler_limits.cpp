#include "protocol/flow/handler_limits.hpp"

namespace ferry::detail {

HandlerLimits::HandlerLimits(WorkerBudgets& budgets, std::uint64_t concurrency, bool has_share,
                             SessionHost& host) noexcept
    : account_(
          budgets.handlers,
          {has_share ? initial_credit : 0, ~std::uint64_t{0}, WorkerBudgets::endpoint_overhead},
          host),
      concurrency_(concurrency),
      most_bytes_(WorkerBudgets::for_handlers_in(budgets.endpoint_bytes)) {}

HandlerLimits::Use HandlerLimits::use_of(LaneId lane) const noexcept {
  const auto found = lanes_.find(lane);
  return found != lanes_.end() ? found->second : Use();
}

bool HandlerLimits::replies_fill_limit(LaneId lane) const noexcept {
  const std::uint64_t tasks = tasks_[index_of(lane)];
  return reply_bytes_ >= most_bytes_ || account_.room_to_hold() == 0 ||
         (tasks < concurrency_ ? tasks : 0) + replies_ >= concurrency_;
}

bool HandlerLimits::is_deep_enough(LaneId lane) const noexcept {
  std::uint64_t as_deep = 0;
  for (auto next = lanes_.lower_bound(lane);
       next != lanes_.end() && next->first.kind() == lane.kind(); ++next)
    as_deep += next->second.tasks;
  return as_deep == 0 || (as_deep < concurrency_ && tasks_[index_of(lane)] / 2 < concurrency_);
}

// A lane may go a little past the limit, and always by one payload, so that any size can be
// handled. Once the worker's limit is reached, the ordinary lane has only the connection's share.
std::optional<HandlerLimits::Payload> HandlerLimits::find_room(LaneId lane,
                                                               std::uint64_t size) const noexcept {
  const std::uint64_t cost = cost_of(size);
  if (account_.held() - overdrawn_ + cost <= most_bytes_ && cost <= account_.room_to_hold())
    return Payload{lane, cost, false};
  const Budget& worker = account_.budget();
  const bool exempt = lane != LaneId(LaneId::Kind::ordered, 0) && account_.share() > 0;
  if (use_of(lane).overdrawn > most_bytes_ / 32 || (worker.drawn() >= worker.total() && !exempt))
    return std::nullopt;
  return past_the_limit(lane, size);
}

void HandlerLimits::hold(const Payload& payload) {
  account_.hold(payload.cost);
  if (!payload.overdrawn) return;
  overdrawn_ += payload.cost;
  lanes_[payload.lane].overdrawn += payload.cost;
}

void HandlerLimits::release(const Payload& payload) noexcept {
  account_.release(payload.cost);
  if (!payload.overdrawn) return;
  overdrawn_ -= payload.cost;
  lanes_[payload.lane].overdrawn -= payload.cost;
}

void HandlerLimits::on_task_started(LaneId lane) {
  ++tasks_[index_of(lane)];
  ++lanes_[lane].tasks;
}

void HandlerLimits::on_task_ended(LaneId lane) noexcept {
  --tasks_[index_of(lane)];
  --lanes_[lane].tasks;
}

void HandlerLimits::on_reply_queued(std::uint64_t size) noexcept {
  ++replies_;
  reply_bytes_ += size;
  account_.hold(size);
}

void HandlerLimits::on_reply_left(std::uint64_t size) noexcept {
  --replies_;
  reply_bytes_ -= size;
  account_.release(size);
}

}  // namespace ferry::detail
