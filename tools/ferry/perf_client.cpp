#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <iostream>
#include <nlohmann/json.hpp>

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
  const std::string line = server.emplace(command).read_line().value_or("");
  if (!line.starts_with(ready)) return Error(Errc::system, "the second process did not start");
  return line.substr(ready.size());
}

enum class Form : std::uint8_t { json, text, first_row, row };

void report(const Plan& plan, const EndpointInfo& endpoint, Timing timing, Form form) {
  const std::string& transport = endpoint.transport;
  const char* gpu_path = endpoint.gpu.ipc > endpoint.gpu.staged ? "ipc" : "staged";
  std::ranges::sort(timing.samples);
  const auto percentile = [&timing](std::size_t rank) {
    return static_cast<double>(timing.samples.at(timing.samples.size() * rank / 100));
  };
  const double messages = static_cast<double>(plan.iters) * (is_ping_pong(plan.test) ? 2 : 1);
  const double rate = messages / timing.seconds;
  const double bandwidth = rate * static_cast<double>(plan.size) / (1 << 20);
  if (form == Form::json) {
    nlohmann::ordered_json result{
        {"test", name_of(plan.test)},
        {"transport", transport},
        {"size", plan.size},
        {"iters", plan.iters},
        {"verified", plan.verify != 0},
        {"latency_us", {{"mean", 1e6 / rate}, {"p50", percentile(50)}, {"p99", percentile(99)}}},
        {"msgs_per_s", rate},
        {"mib_per_s", bandwidth},
    };
    if (plan.cuda != 0) result["gpu_path"] = gpu_path;
    std::cout << result << '\n';
    return;
  }
  if (form == Form::first_row) {
    std::cout << fmt::format("{} over {}\n{:>9} {:>9} {:>11} {:>11} {:>11} {:>12} {:>11}\n",
                             name_of(plan.test), transport, "bytes", "iters", "mean us", "p50 us",
                             "p99 us", "messages/s", "MiB/s");
  }
  if (form != Form::text) {
    std::cout << fmt::format("{:>9} {:>9} {:>11.3f} {:>11.3f} {:>11.3f} {:>12.0f} {:>11.1f}\n",
                             plan.size, plan.iters, 1e6 / rate, percentile(50), percentile(99),
                             rate, bandwidth);
    return;
  }
  std::cout << fmt::format(
      "{} over {}: {} x {} B{}\n  {:<12} mean {:.3f} us, p50 {:.3f} us, p99 {:.3f} us\n"
      "  {:<12} {:.0f} messages/s, {:.1f} MiB/s\n",
      name_of(plan.test), transport, plan.iters, plan.size, plan.verify != 0 ? ", verified" : "",
      is_ping_pong(plan.test) ? "latency" : "per message", 1e6 / rate, percentile(50),
      percentile(99), "rate", rate, bandwidth);
  if (plan.cuda != 0) std::cout << fmt::format("  {:<12} {}\n", "GPU path", gpu_path);
}

/// A line on a terminal, for as long as this lives.
class ProgressLine {
 public:
  explicit ProgressLine(const std::string& text) { show(text); }
  ProgressLine(const ProgressLine&) = delete;
  ProgressLine& operator=(const ProgressLine&) = delete;
  ~ProgressLine() { show("\r\x1b[K"); }

 private:
  static void show(std::string_view text) {
    if (::isatty(STDERR_FILENO) != 0) std::cerr << text;
  }
};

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
  std::optional<Process> own_server;
  FERRY_TRY(const Context context, Context::create(config_from(arguments)));
  FERRY_TRY(const std::string address, arguments.connect ? Result<std::string>(*arguments.connect)
                                                         : start_server(arguments, own_server));
  if (const int core = plans.front().client_core; core != Plan::any_core && !pin_to_core(core))
    return Error(Errc::invalid_argument, fmt::format("--cpus: there is no core {} to use", core));
  FERRY_TRY(const Worker worker, context.local_worker());
  for (std::size_t index = 0; index < plans.size(); ++index) {
    const Plan& plan = plans[index];
    const auto progress = fmt::format("[{}/{}] {} bytes", index + 1, plans.size(), plan.size);
    FERRY_TRY(auto run, run_one(context, worker, address, plan, progress));
    report(plan, run.first, std::move(run.second),
           arguments.json   ? Form::json
           : arguments.size ? Form::text
           : index == 0     ? Form::first_row
                            : Form::row);
    std::cout.flush();
  }
  if (own_server) {
    own_server->signal(SIGTERM);
    own_server->wait();
  }
  return {};
}

}  // namespace ferry::tools
