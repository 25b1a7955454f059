#pragma once

#include <optional>
#include <string>

#include "ferry/result.hpp"

// The subcommands. An `invalid_argument` is bad usage or config; any other error is a failed run.

namespace ferry::tools {

Result<void> show_info(bool json, const std::optional<std::string>& topology_file);

struct PingArguments {
  std::string address;
  std::optional<std::string> transport;
  std::size_t count = 100;
  bool json = false;
};

Result<void> run_ping(const PingArguments& arguments);

struct CheckArguments {
  std::optional<std::string> address;
  std::optional<std::string> listen;
  unsigned timeout = 20;  ///< In seconds, for each check.
  bool json = false;
  std::optional<std::string> as_child;  ///< The one check that the command has started this for.
};

Result<void> run_check(const CheckArguments& arguments);
Result<void> run_check_server(const std::string& address);

struct TopArguments {
  std::string address;
  double interval = 1;  ///< These two are in seconds.
  double timeout = 5;
  std::optional<std::size_t> count;
  bool json = false;
};

Result<void> run_top(const TopArguments& arguments);

Result<void> run_directory(const std::string& address);

struct NodesArguments {
  std::string address;  ///< Empty for the `cluster` option.
  std::optional<std::string> prefix;
  bool json = false;
};

Result<void> show_nodes(const NodesArguments& arguments);

/// The options of `ferry perf`, as they were typed.
struct PerfArguments {
  std::string test;
  std::optional<std::string> listen;
  std::optional<std::string> connect;
  std::optional<std::string> transport;
  std::optional<std::string> progress;
  std::optional<std::string> iters;
  std::optional<std::string> warmup;
  std::optional<std::string> cpus;
  std::optional<std::string> size;
  std::optional<std::string> window;
  std::optional<std::string> ranks;
  std::string memory = "heap";
  bool scheduled = false;
  bool verify = false;
  bool json = false;
  bool started_as_rank = false;  ///< By the command, which is rank 0 of a collective's test.
};

Result<void> run_perf_client(const PerfArguments& arguments);
Result<void> run_perf_server(const PerfArguments& arguments);

}  // namespace ferry::tools
