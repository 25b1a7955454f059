#include <CLI/CLI.hpp>
#include <iostream>

#include "ferry/version.hpp"
#include "tools/ferry/commands.hpp"
#include "tools/ferry/table.hpp"

namespace {

using namespace ferry::tools;

constexpr int run_failed = 1;
constexpr int bad_usage = 2;

int fail(int status, std::string why) {
  std::ranges::replace_if(why, [](unsigned char letter) { return letter < ' '; }, ' ');
  std::cerr << "ferry: " << escaped(why) << '\n';
  return status;
}

void describe_perf(CLI::App& perf, PerfArguments& arguments) {
  const auto option = [&perf](const char* name, auto& value, const char* type, const char* help) {
    return perf.add_option(name, value, help)->type_name(type)->take_last();
  };
  auto* listen = option("--listen", arguments.listen, "ADDRESS", "Serve clients until interrupted");
  option("--transport", arguments.transport, "NAME", "auto, shm, verbs or tcp");
  option("--progress", arguments.progress, "MODE", "adaptive, polling or blocking");
  // The client picks these for both ends.
  for (auto* for_client : {
           option("TEST", arguments.test, "",
                  "tag-lat, tag-bw, am-lat, am-bw, call-lat, call-bw, put-lat, put-bw, get-bw, "
                  "actor-lat, actor-bw, allreduce, broadcast or alltoall"),
           option("--connect", arguments.connect, "ADDRESS",
                  "Use that server instead of starting one"),
           option("--size", arguments.size, "N",
                  "Bytes in a message, such as 8 or 1M (default: a sweep)"),
           option("--iters", arguments.iters, "N", "Timed messages (default: by size)"),
           option("--warmup", arguments.warmup, "N", "Messages before those (default: a tenth)"),
           option("--window", arguments.window, "N",
                  "Unfinished operations in a stream (default 32)"),
           option("--ranks", arguments.ranks, "N",
                  "Processes in a collective, from 2 to 256 (default 2)"),
           option("--memory", arguments.memory, "KIND",
                  "heap, cuda, or pool for buffers and regions that Ferry allocates"),
           option("--cpus", arguments.cpus, "A,B",
                  "Cores for the client and the server, or one for each rank"),
           perf.add_flag("--scheduled", arguments.scheduled,
                         "Run actors on CAF's scheduler, not pinned"),
           perf.add_flag("--verify", arguments.verify, "Write and check every byte"),
           perf.add_flag("--json", arguments.json, "Print JSON"),
           perf.add_flag("--started-as-rank", arguments.started_as_rank)->group(""),
       }) {
    listen->excludes(for_client);
  }
}

void describe_ping(CLI::App& ping, PingArguments& arguments) {
  ping.add_option("ADDRESS", arguments.address, "A listener's address, or a worker's")->required();
  ping.add_option("--transport", arguments.transport, "auto, shm, verbs or tcp")
      ->type_name("NAME")
      ->take_last();
  ping.add_option("--count", arguments.count, "Round trips (default 100)")
      ->check(CLI::Range(1, 1'000'000))
      ->take_last();
  ping.add_flag("--json", arguments.json, "Print JSON");
}

void describe_check(CLI::App& check, CheckArguments& arguments) {
  const auto whole_seconds = [](std::string text) {
    return CLI::Range(1, 3600)(text).empty() ? ""
                                             : "give whole seconds from 1 to 3600, with no unit";
  };
  auto* listen = check.add_option("--listen", arguments.listen, "Be the peer until interrupted")
                     ->type_name("ADDRESS")
                     ->take_last();
  for (auto* for_client : {
           check.add_option("ADDRESS", arguments.address,
                            "That of ferry check --listen (default: a peer on this host)"),
           check
               .add_option("--timeout", arguments.timeout,
                           "The deadline of each check (default 20)")
               ->type_name("SECONDS")
               ->check(whole_seconds)
               ->take_last(),
           check.add_flag("--json", arguments.json, "Print JSON"),
           check.add_option("--as-child", arguments.as_child)->group(""),
       }) {
    listen->excludes(for_client);
  }
}

void describe_nodes(CLI::App& nodes, NodesArguments& arguments) {
  nodes.add_option("ADDRESS", arguments.address, "The directory (default: FERRY_CLUSTER)");
  nodes.add_option("--prefix", arguments.prefix, "The cluster's prefix in etcd (default /ferry/)")
      ->type_name("TEXT")
      ->take_last();
  nodes.add_flag("--json", arguments.json, "Print JSON");
}

void describe_top(CLI::App& top, TopArguments& arguments) {
  // `CLI::Range` would let NaN through.
  const auto add_seconds = [&top](const char* name, double& value, const char* help) {
    const auto check = [](const std::string& text) {
      const double seconds = std::strtod(text.c_str(), nullptr);
      return seconds >= 0.01 && seconds <= 3600 ? "" : "give seconds, from 0.01 to 3600";
    };
    top.add_option(name, value, help)->type_name("SECONDS")->check(check)->take_last();
  };
  top.add_option("ADDRESS", arguments.address,
                 "A listener's or a worker's address, or the one in the process's FERRY_TOP")
      ->required();
  add_seconds("--interval", arguments.interval, "The time between samples (default 1)");
  add_seconds("--timeout", arguments.timeout, "The longest wait for an answer (default 5)");
  top.add_option("--count", arguments.count,
                 "Reports to show (default: endless on a terminal, else 1)")
      ->check(CLI::Range(1, 1'000'000'000))
      ->take_last();
  top.add_flag("--json", arguments.json, "Print JSON, once unless --count is given");
}

int run(int argc, char** argv) {
  CLI::App app("Ferry moves messages between processes and machines.", "ferry");
  app.set_version_flag("--version", std::string(ferry::version()));
  app.require_subcommand(0, 1);
  app.ignore_case();

  bool json = false;
  auto* info = app.add_subcommand("info", "Show the version, the config and the transports");
  info->add_flag("--json", json, "Print JSON");
  std::optional<std::string> topology;
  info->add_option("--topology", topology, "Show the topology in this hwloc XML file")
      ->type_name("FILE")
      ->take_last();

  CheckArguments checked;
  auto* check = app.add_subcommand("check", "Try every link, mover and kind of memory");
  describe_check(*check, checked);
  PerfArguments arguments;
  auto* perf = app.add_subcommand("perf", "Measure latency or bandwidth between processes");
  describe_perf(*perf, arguments);
  PingArguments target;
  auto* ping = app.add_subcommand("ping", "Show the link to an address, and its round trip");
  describe_ping(*ping, target);
  std::string address;
  auto* directory = app.add_subcommand("directory", "Host a cluster's directory until interrupted");
  directory->add_option("--listen", address, "Such as 127.0.0.1:7000, or port 0 for a free one")
      ->type_name("ADDRESS")
      ->required()
      ->take_last();
  NodesArguments cluster;
  auto* nodes = app.add_subcommand("nodes", "List a cluster's members and names");
  describe_nodes(*nodes, cluster);
  TopArguments watched;
  auto* top = app.add_subcommand("top", "Show a running process's peers, rates, queues and waits");
  describe_top(*top, watched);

  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& request) {
    return app.exit(request);
  } catch (const CLI::ParseError& mistake) {
    return fail(bad_usage, std::string(mistake.what()) + " (see --help)");
  }
  if (app.get_subcommands().empty())
    return fail(bad_usage,
                "name a command: check, directory, info, nodes, perf, ping or top (see --help)");

  const auto outcome = *info              ? show_info(json, topology)
                       : *check           ? run_check(checked)
                       : *ping            ? run_ping(target)
                       : *directory       ? run_directory(address)
                       : *nodes           ? show_nodes(cluster)
                       : *top             ? run_top(watched)
                       : arguments.listen ? run_perf_server(arguments)
                                          : run_perf_client(arguments);
  if (!outcome) {
    const bool usage = outcome.error().code() == ferry::Errc::invalid_argument;
    return fail(usage ? bad_usage : run_failed, outcome.error().message());
  }
  return std::cout.flush() ? 0 : fail(run_failed, "cannot write the output");
}

}  // namespace

int main(int argc, char** argv) {
  try {
    return run(argc, argv);
  } catch (const std::exception& failure) {
    return fail(run_failed, failure.what());
  }
}
