#include "actors/protocol/grants.hpp"

namespace ferry::detail {
namespace {

constexpr std::uint64_t byte_window = std::uint64_t{4} << 20;
constexpr std::uint64_t announcement_window = 1024;

/// With less credit than this, a sender may be unable to send its next message.
constexpr std::uint64_t largest_cost = cost_of(largest_inline_body);

}  // namespace

Grants::Grants(WorkerBudgets& budgets, SessionHost& host) noexcept
    : bytes(budgets.bytes, {initial_credit, budgets.endpoint_bytes, byte_window}, host),
      announcements(budgets.announcements,
                    {initial_announcements, WorkerBudgets::announcements_in(budgets.endpoint_bytes),
                     announcement_window},
                    host),
      host_(host) {}

// Credit is a promise, and a small message that cannot be stored has no way back. So while what is
// held grows, the memory for a whole window has to be there, and for the index that a new kind of
// receive builds of what is held. Near a limit, malloc may take a page for each block.
bool Grants::memory_is_short() noexcept {
  constexpr std::uint64_t step = std::uint64_t{256} << 10;
  const std::uint64_t held = bytes.held() + announcements.held() * message_overhead;
  const bool due = held >= next_check_at_;
  if (due && !host_.can_spare(16 * byte_window + held / 2)) {
    next_check_at_ = 0;
    return true;
  }
  next_check_at_ = due ? held + step : std::min(next_check_at_, held + step);
  return false;
}

bool Grants::can_hold(std::uint64_t cost) noexcept {
  return cost <= bytes.room_to_hold() && !memory_is_short() && host_.can_spare(cost);
}

void Grants::top_up(Wire& wire) {
  Credit credit{};
  const bool frugal = memory_is_short();
  const std::uint64_t free_bytes = bytes.grantable(frugal);
  if (bytes.running_low()) {
    const bool full = bytes.granted() + free_bytes < largest_cost;
    const bool worth_a_frame = free_bytes >= largest_cost || bytes.granted() < largest_cost;
    credit.bytes = !full && worth_a_frame ? free_bytes : 0;
    credit.budget_full = full ? 1 : 0;
    bytes.grant(credit.bytes);
    if (bytes.running_low()) bytes.wait_for_room();
  }
  const std::uint64_t free_announcements = announcements.grantable(frugal);
  if (announcements.running_low()) {
    credit.announcements = static_cast<std::uint32_t>(free_announcements);
    announcements.grant(free_announcements);
    if (announcements.running_low()) announcements.wait_for_room();
  }
  const bool full = credit.budget_full != 0;
  if (credit.bytes == 0 && credit.announcements == 0 && full == said_full_) return;
  said_full_ = full;
  wire.send_control(FrameKind::credit, 0, bytes_of(credit));
}

void Grants::close() noexcept {
  bytes.close();
  announcements.close();
}

}  // namespace ferry::detail
