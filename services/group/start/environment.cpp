#include "services/group/start/environment.hpp"

#include <charconv>

#include "core/diagnostics/text.hpp"
#include "core/os/interfaces.hpp"
#include "services/group/start/slurm.hpp"

namespace ferry::detail {
namespace {

constexpr int spare_port_count = 6;

/// Spare ports are below the range from which Linux picks for outgoing connections.
constexpr int first_spare_port = 20000;
constexpr int spare_port_span = 9000;
constexpr int spare_port_stride = 1201;

bool has_variable(const char* name) { return !launcher_variable(name).empty(); }

Error missing_variable(const char* name) {
  return make_error(
      Errc::invalid_argument,
      "{} is not set; a launcher like torchrun sets RANK, WORLD_SIZE, MASTER_ADDR and MASTER_PORT",
      name);
}

/// Every rank computes the same ones. Within `worker_ports` they are the highest, because workers
/// take the lowest.
void add_spare_ports(const Settings& settings, Meeting& meeting) {
  const auto offset = static_cast<int>(hash_name(meeting.job) % spare_port_span);
  for (int index = 0; index < spare_port_count; ++index) {
    const int port =
        settings.first_worker_port != 0
            ? settings.last_worker_port - index
            : first_spare_port + (offset + index * spare_port_stride) % spare_port_span;
    if (port >= settings.first_worker_port && std::ranges::count(meeting.ports, port) == 0)
      meeting.ports.push_back(static_cast<std::uint16_t>(port));
  }
}

Result<void> read_master_host(const std::optional<SlurmStep>& step, Meeting& meeting) {
  meeting.host = launcher_variable("MASTER_ADDR");
  if (meeting.host.empty()) {
    if (!step) return missing_variable("MASTER_ADDR");
    FERRY_TRY(const NodeList nodes, read_slurm_nodes());
    meeting.is_on_one_host = !nodes.has_more;
    meeting.host = nodes.has_more ? nodes.first : "127.0.0.1";
    meeting.host_origin = nodes.has_more ? "Slurm's first node" : "the one-node step's address";
  }
  if (is_valid_host(meeting.host)) return {};
  return make_error(Errc::invalid_argument,
                    "{} is {}, not one host name or IP address; a port belongs in MASTER_PORT",
                    meeting.host_origin, in_quotes(meeting.host));
}

Result<void> read_master_ports(const Settings& settings, const GroupOptions& options,
                               const std::optional<SlurmStep>& step, Meeting& meeting) {
  if (options.port) {
    meeting.ports = {*options.port};
    return {};
  }
  if (step && !has_variable("MASTER_PORT")) {
    meeting.has_given_port = false;
    meeting.job = "Slurm step " + step->id;
  } else {
    // With this set, torchrun's own store listens on MASTER_PORT. No other job on that host has the
    // same MASTER_PORT, but one may have the next.
    const std::string store = normalized(launcher_variable("TORCHELASTIC_USE_AGENT_STORE"));
    const int taken = store == "true" ? 1 : 0;
    FERRY_TRY(const int port, launcher_number("MASTER_PORT", 1, UINT16_MAX));
    meeting.has_given_port = port + taken <= UINT16_MAX;
    if (meeting.has_given_port) meeting.ports = {static_cast<std::uint16_t>(port + taken)};
    if (taken == 0) return {};
    meeting.job = fmt::format("torchrun at port {}", port);
  }
  add_spare_ports(settings, meeting);
  return {};
}

/// Ranks that disagree on this belong to different jobs, even if they were given the same port.
std::uint64_t read_run(const std::optional<SlurmStep>& step, const Meeting& meeting) {
  const std::string id = launcher_variable("TORCHELASTIC_RUN_ID");
  if (!id.empty() && normalized(id) != "none") return hash_name(id);
  // Several steps may form one group, but not if this one has all of its ranks.
  const bool is_whole_group =
      step && launcher_variable(step->size_variable) == std::to_string(meeting.size);
  return is_whole_group ? hash_name(step->id) : 0;
}

Error no_launcher() {
  if (has_variable("SLURM_JOB_ID")) {
    return {Errc::not_found,
            "no launcher: this process is in a Slurm allocation, but not in a job step; start the "
            "program with srun"};
  }
  return {Errc::not_found,
          "no launcher: start the program with mpirun or srun, or set RANK, WORLD_SIZE, "
          "MASTER_ADDR and MASTER_PORT"};
}

}  // namespace

std::string launcher_variable(const char* name) {
  const char* value = std::getenv(name);
  return std::string(trimmed(value != nullptr ? value : ""));
}

Result<int> launcher_number(const char* name, int least, int most) {
  const std::string text = launcher_variable(name);
  if (text.empty()) return missing_variable(name);
  int value = 0;
  const auto [end, failure] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (failure == std::errc() && end == text.data() + text.size() && value >= least && value <= most)
    return value;
  return make_error(Errc::invalid_argument, "{} is {}, not a number from {} to {}", name,
                    in_quotes(text), least, most);
}

Result<std::optional<Meeting>> read_meeting(const Settings& settings, const GroupOptions& options) {
  constexpr int most_ranks = 1 << 20;
  const std::optional<SlurmStep> step = find_slurm_step();
  // torchrun may itself have been started by srun or mpirun, so its variables come first. One of
  // them alone was exported for some other program.
  const bool has_both = has_variable("RANK") && has_variable("WORLD_SIZE");
  const bool copies_pmix =
      !has_variable("MASTER_ADDR") && launcher_variable("RANK") == launcher_variable("PMIX_RANK");
  if (has_variable("PMIX_RANK") && (!has_both || copies_pmix) && (has_pmix() || !step))
    return std::optional<Meeting>();
  if (!step && !has_variable("RANK") && !has_variable("WORLD_SIZE")) return no_launcher();

  Meeting meeting;
  const bool by_slurm = step && !has_both;
  const char* size = by_slurm ? step->size_variable : "WORLD_SIZE";
  FERRY_TRY(meeting.size, launcher_number(size, 1, most_ranks));
  FERRY_TRY(meeting.rank, launcher_number(by_slurm ? "SLURM_PROCID" : "RANK", 0, meeting.size - 1));
  meeting.is_on_one_host = by_slurm
                               ? launcher_variable("SLURM_STEP_NUM_NODES") == "1"
                               : launcher_variable("LOCAL_WORLD_SIZE") == launcher_variable(size);
  meeting.run = read_run(step, meeting);
  FERRY_TRY(read_master_host(step, meeting));
  FERRY_TRY(read_master_ports(settings, options, step, meeting));
  return std::optional(std::move(meeting));
}

}  // namespace ferry::detail
