#include <fmt/core.h>

#include <csignal>

#include "tools/ferry/collectives/ranks.hpp"
#include "tools/ferry/perf_report.hpp"
#include "tools/ferry/perf_tests.hpp"
#include "tools/process/process.hpp"

namespace ferry::tools {
namespace {

Result<void> judge(const Result<Message>& report) {
  if (!report) return report.error();
  if (report->data.empty()) return {};
  const bool usage = report->data.text().starts_with(to_string(Errc::invalid_argument));
  return Error(usage ? Errc::invalid_argument : Errc::refused,
               fmt::format("the server reports {}", report->data.text()));
}

Task<Result<Timing>> measure(const Context& context, const Endpoint& server, const Plan& plan) {
  FERRY_CO_TRY(co_await server.send_value(plan_tag, plan));
  FERRY_CO_TRY(judge(co_await server.recv(outcome_tag)));
  auto timing = co_await drive(context, server, plan);
  if (!timing && timing.error().code() != Errc::peer_closed) co_return timing.error();
  FERRY_CO_TRY(judge(co_await server.recv(outcome_tag)));
  co_return std::move(timing);
}

Result<std::string> start_server(const PerfArguments& arguments, std::optional<Process>& server) {
  std::vector<std::string> command{own_program(), "perf", "--listen", "127.0.0.1:0"};
  if (arguments.transport) command.insert(command.end(), {"--transport", *arguments.transport});
  constexpr std::string_view ready = "listening on ";
  // Only one process can listen where that variable says.
  const Process::Options options{.environment = {"FERRY_TOP=off"}};
  const std::string line = server.emplace(command, options).read_line().value_or("");
  if (!line.starts_with(ready)) return Error(Errc::system, "the second process did not start");
  return line.substr(ready.size());
}

Result<std::pair<EndpointInfo, Timing>> run_one(const Context& context, const Worker& worker,
                                                const std::string& address, Plan plan,
                                                const std::string& progress) {
  const ProgressLine line(progress);
  FERRY_TRY(Endpoint server, worker.connect(address).wait());
  plan.progress = idle_mode_of(context);
  plan.id = server.id();
  auto timing = worker.block_on([&] { return measure(context, server, plan); });
  if (!timing) {
    std::move(server).abort();
    return timing.error();
  }
  FERRY_TRY(EndpointInfo endpoint, server.describe().wait());
  FERRY_TRY(std::move(server).close().wait());
  return std::pair(std::move(endpoint), std::move(*timing));
}

}  // namespace

Result<void> run_perf_client(const PerfArguments& arguments) {
  FERRY_TRY(const std::vector<Plan> plans, make_plans(arguments));
  if (is_collective(plans.front().test)) return run_ranks(arguments, plans);
  std::optional<Process> own_server;
  FERRY_TRY(const Context context, Context::create(config_from(arguments)));
  FERRY_TRY(const std::string address, arguments.connect ? Result<std::string>(*arguments.connect)
                                                         : start_server(arguments, own_server));
  if (const int core = plans.front().client_core; core != Plan::any_core && !pin_to_core(core))
    return Error(Errc::invalid_argument, fmt::format("--cpus: there is no core {} to use", core));
  FERRY_TRY(const Worker worker, context.local_worker());
  for (std::size_t index = 0; index < plans.size(); ++index) {
    const Plan& plan = plans[index];
    FERRY_TRY(auto run, run_one(context, worker, address, plan, progress_text(plans, index)));
    report(arguments, plan, run.first, std::move(run.second), index == 0);
  }
  if (own_server) {
    own_server->signal(SIGTERM);
    own_server->wait();
  }
  return {};
}

}  // namespace ferry::tools
