#include "tools/ferry/collectives/ranks.hpp"

#include <fmt/core.h>
#include <sched.h>

#include <csignal>
#include <cstdlib>
#include <deque>

#include "tools/ferry/collectives/operations.hpp"
#include "tools/ferry/perf_report.hpp"
#include "tools/process/process.hpp"
#include "tools/process/reserved_port.hpp"

// On its standard output a started rank tells the command that it is ready, and why it has failed.

namespace ferry::tools {
namespace {

constexpr std::string_view rank_is_ready = "ready";

/// Ranks that share a core would spin while the one that they wait for cannot run.
Config config_for_ranks(const PerfArguments& arguments, int ranks) {
  Config config = config_from(arguments);
  const char* variable = std::getenv("FERRY_PROGRESS");
  if (arguments.progress || (variable != nullptr && *variable != '\0')) return config;
  cpu_set_t cores;
  if (::sched_getaffinity(0, sizeof cores, &cores) == 0 && CPU_COUNT(&cores) < ranks)
    config.set("progress", "blocking");
  return config;
}

/// The core of each rank, or none. A core that is not to be had is an error.
Result<std::vector<std::int16_t>> cores_of_ranks(const PerfArguments& arguments, const Plan& plan) {
  if (!arguments.cpus) return std::vector<std::int16_t>();
  FERRY_TRY(auto cores, read_cores(*arguments.cpus, plan.ranks));
  cpu_set_t before;
  ::sched_getaffinity(0, sizeof before, &before);
  const auto missing = std::ranges::find_if_not(cores, pin_to_core);
  ::sched_setaffinity(0, sizeof before, &before);
  if (missing == cores.end()) return cores;
  return Error(Errc::invalid_argument, fmt::format("--cpus: there is no core {} to use", *missing));
}

std::vector<std::string> command_of_rank(const PerfArguments& arguments) {
  std::vector<std::string> command{own_program(),       "perf",     arguments.test,
                                   "--started-as-rank", "--memory", arguments.memory};
  const auto pass_on = [&command](const char* option, const std::optional<std::string>& value) {
    if (value) command.insert(command.end(), {option, *value});
  };
  pass_on("--ranks", arguments.ranks);
  pass_on("--size", arguments.size);
  pass_on("--iters", arguments.iters);
  pass_on("--warmup", arguments.warmup);
  pass_on("--transport", arguments.transport);
  pass_on("--progress", arguments.progress);
  pass_on("--cpus", arguments.cpus);
  if (arguments.verify) command.emplace_back("--verify");
  return command;
}

/// The ranks from 1 on. Those that still run are killed with this object.
class StartedRanks {
 public:
  Result<void> start(const PerfArguments& arguments, int ranks) {
    for (int rank = 1; rank < ranks; ++rank) {
      const Process::Options options{{fmt::format("RANK={}", rank)}};
      processes_.emplace_back(command_of_rank(arguments), options);
    }
    for (std::size_t index = 0; index < processes_.size(); ++index) {
      const auto line = processes_[index].read_line();
      if (line != rank_is_ready) {
        return Error(Errc::system, fmt::format("rank {} did not start: {}", index + 1,
                                               line.value_or("it has ended")));
      }
    }
    return {};
  }

  /// Kills them. If `error` only says that one has gone, this gives that rank's own reason.
  Error explain(const Error& error) {
    for (const Process& process : processes_) process.signal(SIGKILL);
    if (!is_about_peer(error)) return error;
    for (std::size_t index = 0; index < processes_.size(); ++index) {
      if (const auto reason = processes_[index].read_line())
        return {Errc::refused, fmt::format("rank {} reports: {}", index + 1, *reason)};
    }
    return error;
  }

  Result<void> wait() {
    for (std::size_t index = 0; index < processes_.size(); ++index) {
      if (const int status = processes_[index].wait(); status != 0)
        return Error(Errc::peer_lost, fmt::format("rank {} exited with {}", index + 1, status));
    }
    return {};
  }

  static bool is_about_peer(const Error& error) {
    return error.code() == Errc::peer_lost || error.code() == Errc::peer_closed;
  }

 private:
  std::deque<Process> processes_;
};

/// It fills `group`, which the caller keeps until it has dealt with a failure.
Result<void> take_part(const PerfArguments& arguments, const std::vector<Plan>& plans,
                       const Context& context, const std::vector<std::int16_t>& cores,
                       std::optional<Group>& group) {
  FERRY_TRY(const Worker worker, context.local_worker());
  FERRY_TRY(Group joined, Group::join(worker).wait());
  Group& ranks = group.emplace(std::move(joined));
  if (!cores.empty()) pin_to_core(cores.at(static_cast<std::size_t>(ranks.rank())));
  for (std::size_t index = 0; index < plans.size(); ++index) {
    std::optional<ProgressLine> line;
    if (ranks.rank() == 0) line.emplace(progress_text(plans, index));
    FERRY_TRY(CollectiveRun run, worker.block_on(measure_collective(ranks, plans[index])));
    line.reset();
    if (ranks.rank() == 0)
      report(arguments, plans[index], run.link, std::move(run.timing), index == 0);
  }
  FERRY_TRY(ranks.barrier().wait());
  auto closing = std::move(ranks).close();
  group.reset();
  return closing.wait();
}

/// After a failure. It tells the others which rank was lost, and a dropped group would log.
void leave(std::optional<Group>& group) {
  if (group) static_cast<void>(std::move(*group).close().wait());
}

Result<void> run_started_rank(const PerfArguments& arguments, const std::vector<Plan>& plans,
                              const std::vector<std::int16_t>& cores) {
  const auto context = Context::create(config_for_ranks(arguments, plans.front().ranks));
  if (context) std::cout << rank_is_ready << '\n' << std::flush;
  std::optional<Group> group;
  const Result<void> outcome =
      context ? take_part(arguments, plans, *context, cores, group) : context.error();
  if (outcome) return {};
  if (!StartedRanks::is_about_peer(outcome.error()))
    std::cout << outcome.error().message() << '\n' << std::flush;
  leave(group);
  // Returning would print a line beside the command's.
  std::_Exit(1);
}

}  // namespace

Result<void> run_ranks(const PerfArguments& arguments, const std::vector<Plan>& plans) {
  FERRY_TRY(const auto cores, cores_of_ranks(arguments, plans.front()));
  if (arguments.started_as_rank) return run_started_rank(arguments, plans, cores);

  const int ranks = plans.front().ranks;
  const ReservedPort port;
  ::setenv("RANK", "0", 1);
  ::setenv("WORLD_SIZE", std::to_string(ranks).c_str(), 1);
  ::setenv("LOCAL_WORLD_SIZE", std::to_string(ranks).c_str(), 1);
  ::setenv("MASTER_ADDR", "127.0.0.1", 1);
  ::setenv("MASTER_PORT", std::to_string(port.number()).c_str(), 1);
  ::unsetenv("TORCHELASTIC_USE_AGENT_STORE");
  ::unsetenv("FERRY_TOP");  // Only one process could listen there.
  FERRY_TRY(const Context context, Context::create(config_for_ranks(arguments, ranks)));
  std::optional<Group> group;
  StartedRanks others;
  FERRY_TRY(others.start(arguments, ranks));
  Result<void> outcome = take_part(arguments, plans, context, cores, group);
  if (outcome) outcome = others.wait();
  if (outcome) return {};
  Error cause = others.explain(outcome.error());
  leave(group);
  return cause;
}

}  // namespace ferry::tools
