#include "services/group/start/slurm.hpp"

#include <initializer_list>

#include "core/diagnostics/text.hpp"
#include "services/group/start/environment.hpp"

namespace ferry::detail {
namespace {

/// The first of these variables that is set, or else the first.
const char* first_set_variable(std::initializer_list<const char*> names) {
  for (const char* name : names) {
    if (!launcher_variable(name).empty()) return name;
  }
  return *names.begin();
}

/// A name may have several ranges, as in "rack[1-2]-node[01-16]". Leading zeros are part of it.
std::optional<NodeList> parse_node_list(std::string_view text) {
  NodeList nodes;
  while (!text.empty() && text.front() != ',') {
    if (text.front() != '[') {
      nodes.first += text.front();
      text.remove_prefix(1);
      continue;
    }
    const std::size_t end = text.find(']');
    const std::size_t number_end = text.find_first_not_of("0123456789", 1);
    if (end == std::string_view::npos || number_end == 1 ||
        text.find_first_not_of("0123456789,-", 1) != end)
      return std::nullopt;
    nodes.first += text.substr(1, number_end - 1);
    nodes.has_more |= number_end != end;
    text.remove_prefix(end + 1);
  }
  nodes.has_more |= text.size() > 1;
  return nodes.first.empty() ? std::nullopt : std::optional(nodes);
}

}  // namespace

std::optional<SlurmStep> find_slurm_step() {
  const std::string step = launcher_variable(first_set_variable({"SLURM_STEP_ID", "SLURM_STEPID"}));
  // Slurm numbers its own steps, such as the batch script, from just below 2^32.
  const bool is_special = step.starts_with('-') || (step.size() == 10 && step >= "4294967280");
  const bool has_step = !step.empty() || !launcher_variable("SLURM_STEP_NODELIST").empty();
  if (!has_step || is_special || launcher_variable("SLURM_PROCID").empty()) return std::nullopt;
  const std::string job = launcher_variable(first_set_variable({"SLURM_JOB_ID", "SLURM_JOBID"}));
  constexpr std::size_t longest_id = 40;
  return SlurmStep{(job + '.' + step).substr(0, longest_id),
                   first_set_variable({"SLURM_STEP_NUM_TASKS", "SLURM_NTASKS", "SLURM_NPROCS"})};
}

Result<NodeList> read_slurm_nodes() {
  const char* name =
      first_set_variable({"SLURM_STEP_NODELIST", "SLURM_JOB_NODELIST", "SLURM_NODELIST"});
  const std::string text = launcher_variable(name);
  if (const auto nodes = parse_node_list(text)) return *nodes;
  return make_error(Errc::invalid_argument,
                    "{} is {}, not a list of nodes; set MASTER_ADDR to the host of rank 0", name,
                    in_quotes(text));
}

}  // namespace ferry::detail
