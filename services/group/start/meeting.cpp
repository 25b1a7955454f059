#include "services/group/start/meeting.hpp"

#include <algorithm>

#include "core/memory/fields.hpp"

namespace ferry::detail {
namespace {

/// It stands where wire version 1 expects the rank.
constexpr int spare_port_marker = -1;

}  // namespace

std::string encode_enrolment(const Enrolment& enrolment, bool for_spare_port) {
  return (for_spare_port ? pack(spare_port_marker) : "") +
         pack(enrolment.rank, enrolment.size, enrolment.timeout.count(),
              enrolment.time_left.count(), enrolment.address, enrolment.job.value_or(""),
              static_cast<std::uint8_t>(enrolment.can_change_host), enrolment.run);
}

std::optional<Enrolment> decode_enrolment(std::string_view greeting) {
  if (greeting.starts_with(pack(spare_port_marker)))
    greeting.remove_prefix(sizeof spare_port_marker);
  Enrolment enrolment;
  Nanoseconds::rep timeout = 0;
  Nanoseconds::rep left = 0;
  const auto take = [&greeting](auto&... fields) { return (take_field(greeting, fields) && ...); };
  if (!take(enrolment.rank, enrolment.size, timeout, left, enrolment.address) ||
      enrolment.rank < 0 || enrolment.rank >= enrolment.size)
    return std::nullopt;
  enrolment.timeout = Nanoseconds(timeout);
  enrolment.time_left = Nanoseconds(std::max<Nanoseconds::rep>(left, 0));
  std::string job;
  std::uint8_t can_change_host = 0;
  if (take(job, can_change_host, enrolment.run)) enrolment.job = job;
  enrolment.can_change_host = can_change_host != 0;
  return enrolment;
}

Nanoseconds pause_before_retry(TimePoint start, int rank) {
  using namespace std::chrono_literals;
  const auto pause = std::clamp<Nanoseconds>((Clock::now() - start) / 8, 5ms, 1s);
  return pause - pause * (rank % 16) / 64;
}

}  // namespace ferry::detail
