// Forming a group under a real Slurm of one node, whose daemons live in the test's own namespaces.

#include <unistd.h>

#include <fstream>

#include "tests/services/starting.hpp"

namespace ferry::testing::starting {
namespace {

// Nothing else can reach this network, so the daemons need no authentication.
constexpr const char* slurm_configuration = R"(ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
AuthType=auth/none
CredType=cred/none
SlurmUser=root
StateSaveLocation=/run
SlurmdSpoolDir=/run
SlurmctldPidFile=/run/slurmctld.pid
SlurmdPidFile=/run/slurmd.pid
TmpFS=/run
MessageTimeout=60
ProctrackType=proctrack/pgid
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
ReturnToService=2
NodeName=localhost NodeAddr=127.0.0.1 CPUs=32 State=IDLE
PartitionName=all Nodes=ALL Default=YES State=UP
)";

/// Rank 1 stays until the others' failure ends the step.
void join_without_rank_one(const Words& arguments) {
  if (variable_or("SLURM_PROCID", "") == "1") ::pause();
  only_join(arguments);
  ::_exit(1);
}

void await_line_with(Process& process, const std::string& part) {
  std::string output;
  while (output.find(part) == std::string::npos) {
    const auto line = process.read_line();
    if (!line) fail_test("a daemon of Slurm ended: " + output, __FILE__, __LINE__);
    output += *line + '\n';
  }
}

/// What the tasks print. They write it to files, because srun can lose output on a loaded machine.
std::string output_under_srun(const Words& options, Routine routine, const Words& variables) {
  const Outcome step =
      run(Words{"srun", "--output=/run/task.%t"} + options + command_for(routine), variables);
  return step.output + output_of({"sh", "-c", "cat /run/task.*; rm -f /run/task.*"}) + "status " +
         std::to_string(step.status);
}

void run_under_slurm(const Words& /*arguments*/) {
  std::ofstream("/run/slurm.conf") << slurm_configuration;
  Process controller({"slurmctld", "-D", "-i"}, {{}, true});
  await_line_with(controller, "Running as primary controller");
  Process node({"slurmd", "-D"}, {{}, true});
  await_line_with(node, "slurmd started on");

  const auto check_forms = [](const std::string& mpi) {
    const std::string output =
        output_under_srun({"--ntasks=3", "--mpi=" + mpi}, join_and_talk, {"WORLD_SIZE=3"});
    check_mentions(output, "status 0");
    for (const char* rank : {"0", "1", "2"})
      check_mentions(output, "joined as rank " + std::string(rank) + " of 3");
  };
  check_forms("none");
#ifdef FERRY_HAS_PMIX
  const bool has_pmix = output_of({"srun", "--mpi=list"}).find("pmix") != std::string::npos;
#else
  const bool has_pmix = false;
#endif
  if (has_pmix) {
    check_forms("pmix");
    const Words options{"--ntasks=2", "--mpi=pmix", "--kill-on-bad-exit"};
    check_mentions(output_under_srun(options, join_without_rank_one, {"TEST_JOIN_MS=1000"}),
                   "timed_out: cannot join the group: rank 1 did not arrive");
  }
  node.kill();
  controller.kill();
}

}  // namespace

TEST_CASE("ranks meet under srun, with and without PMIx") {
  const Words enter{"unshare",      "--net",        "--uts", "--pid", "--fork",
                    "--kill-child", "--mount-proc", "sh",    "-ec"};
  const Words variables{"PATH=/usr/sbin:/usr/bin:/sbin:/bin", "SLURM_CONF=/run/slurm.conf"};
  // Slurm resolves nothing on a host that has only a loopback address.
  const std::string prepare =
      std::string(private_names) + "hostname localhost; ip address add 10.0.0.1/32 dev lo; ";
  const std::string probe = prepare + "command -v slurmctld; command -v slurmd; command -v srun";
  if (const Outcome outcome = run(enter + Words{probe}, variables); outcome.status != 0)
    return skip("it needs root, slurmctld, slurmd and srun: " + outcome.output);
  // The shell stays as the namespace's first process, which collects Slurm's orphans.
  const Outcome outcome =
      run(enter + Words{prepare + "\"$@\"; exit", "sh"} + command_for(run_under_slurm), variables);
  CHECK_MESSAGE(outcome.status == 0, outcome.output);
}

}  // namespace ferry::testing::starting
