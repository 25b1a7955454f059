#include "services/group/launchers.hpp"

#include <charconv>

#include "core/diagnostics/text.hpp"
#include "core/os/hosts.hpp"
#include "services/group/group_state.hpp"

namespace ferry::detail {
namespace {

constexpr int most_ranks = 1 << 20;

std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return std::string(trimmed(value != nullptr ? value : ""));
}

Result<std::string> required(const char* name) {
  std::string value = variable(name);
  if (!value.empty()) return value;
  return make_error(
      Errc::invalid_argument,
      "{} is not set; a launcher like torchrun sets RANK, WORLD_SIZE, MASTER_ADDR and MASTER_PORT",
      name);
}

Result<int> number(const char* name, int least, int most) {
  FERRY_TRY(const std::string text, required(name));
  int value = 0;
  const auto [end, failure] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (failure == std::errc() && end == text.data() + text.size() && value >= least && value <= most)
    return value;
  return make_error(Errc::invalid_argument, "{} is {}, not a number from {} to {}", name,
                    in_quotes(text), least, most);
}

Result<Meeting> read_meeting(const GroupOptions& options) {
  Meeting meeting;
  FERRY_TRY(meeting.size, number("WORLD_SIZE", 1, most_ranks));
  FERRY_TRY(meeting.rank, number("RANK", 0, meeting.size - 1));
  FERRY_TRY(const std::string host, required("MASTER_ADDR"));
  // With this set, torchrun's own store listens on MASTER_PORT.
  const int taken = normalized(variable("TORCHELASTIC_USE_AGENT_STORE")) == "true" ? 1 : 0;
  const auto next_free = [taken](int port) { return port + taken; };
  FERRY_TRY(const int port, options.port ? Result<int>(*options.port)
                                         : number("MASTER_PORT", 1, 65535 - taken).map(next_free));
  meeting.address = with_port(host, static_cast<std::uint16_t>(port));
  return meeting;
}

Task<Result<Roster>> meet(const Worker& worker, const GroupOptions& options) {
  // torchrun may itself have been started by srun, so its variables come first.
  const bool by_variables = !variable("RANK").empty() || !variable("WORLD_SIZE").empty();
  if (by_variables) {
    FERRY_CO_TRY(const Meeting meeting, read_meeting(options));
    co_return co_await meet_at_master(worker, meeting, options.timeout.get());
  }
  if (!variable("PMIX_RANK").empty())
    co_return co_await meet_through_pmix(worker, options.timeout.get());
  co_return Error(Errc::not_found,
                  "no launcher: start the program with mpirun or srun --mpi=pmix, or set RANK, "
                  "WORLD_SIZE, MASTER_ADDR and MASTER_PORT");
}

}  // namespace

Task<Result<Group>> join_by_launcher(Worker worker, GroupOptions options) {
  const auto roster = co_await meet(worker, options);
  if (!roster) co_return roster.error().within("cannot join the group");
  co_return GroupState::create(*Access::state(worker), roster->rank, roster->addresses, options);
}

}  // namespace ferry::detail
