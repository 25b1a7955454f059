#include "tools/ferry/perf_report.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <nlohmann/json.hpp>

namespace ferry::tools {
namespace {

enum class Form : std::uint8_t { json, text, first_row, row };

void print_figures(const Plan& plan, const EndpointInfo& endpoint, Timing timing, Form form) {
  const std::string& transport = endpoint.transport;
  const char* gpu_path = endpoint.gpu.ipc > endpoint.gpu.staged ? "ipc" : "staged";
  std::ranges::sort(timing.samples);
  const auto percentile = [&timing](std::size_t rank) {
    return static_cast<double>(timing.samples.at(timing.samples.size() * rank / 100));
  };
  const double messages = static_cast<double>(plan.iters) * (is_ping_pong(plan.test) ? 2 : 1);
  const double rate = messages / timing.seconds;
  const double bandwidth = rate * static_cast<double>(plan.size) / (1 << 20);
  const bool collective = is_collective(plan.test);
  const char* unit = collective ? "operations/s" : "messages/s";
  const std::string title =
      fmt::format("{}{} over {}", name_of(plan.test),
                  collective ? fmt::format(" among {} ranks", plan.ranks) : "", transport);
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
    if (collective) result["ranks"] = plan.ranks;
    if (plan.cuda != 0) result["gpu_path"] = gpu_path;
    std::cout << result << '\n';
    return;
  }
  if (form == Form::first_row) {
    std::cout << fmt::format("{}\n{:>9} {:>9} {:>11} {:>11} {:>11} {:>12} {:>11}\n", title, "bytes",
                             "iters", "mean us", "p50 us", "p99 us", unit, "MiB/s");
  }
  if (form != Form::text) {
    std::cout << fmt::format("{:>9} {:>9} {:>11.3f} {:>11.3f} {:>11.3f} {:>12.0f} {:>11.1f}\n",
                             plan.size, plan.iters, 1e6 / rate, percentile(50), percentile(99),
                             rate, bandwidth);
    return;
  }
  std::cout << fmt::format(
      "{}: {} x {} B{}\n  {:<12} mean {:.3f} us, p50 {:.3f} us, p99 {:.3f} us\n"
      "  {:<12} {:.0f} {}, {:.1f} MiB/s\n",
      title, plan.iters, plan.size, plan.verify != 0 ? ", verified" : "",
      is_ping_pong(plan.test) || collective ? "latency" : "per message", 1e6 / rate, percentile(50),
      percentile(99), "rate", rate, unit, bandwidth);
  if (plan.cuda != 0) std::cout << fmt::format("  {:<12} {}\n", "GPU path", gpu_path);
}

}  // namespace

void report(const PerfArguments& arguments, const Plan& plan, const EndpointInfo& endpoint,
            Timing timing, bool first) {
  print_figures(plan, endpoint, std::move(timing),
                arguments.json   ? Form::json
                : arguments.size ? Form::text
                : first          ? Form::first_row
                                 : Form::row);
  std::cout.flush();
}

std::string progress_text(const std::vector<Plan>& plans, std::size_t index) {
  return fmt::format("[{}/{}] {} bytes", index + 1, plans.size(), plans[index].size);
}

}  // namespace ferry::tools
