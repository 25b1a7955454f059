// Runs Ferry beside its peers, interleaved, and prints the median ratios as Markdown tables.

#include <fmt/core.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <fstream>
#include <iostream>
#include <map>

#include "tools/bench/cluster_rows.hpp"
#include "tools/bench/collective_rows.hpp"
#include "tools/bench/instructions.hpp"
#include "tools/bench/key_rows.hpp"
#include "tools/bench/plot.hpp"
#include "tools/bench/rows.hpp"

namespace {

using namespace ferry::bench;

/// Seconds for a message, in each round.
using Rounds = std::vector<double>;

double median(Rounds values) {
  std::ranges::sort(values);
  return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

std::string three_digits(double value) {
  return value < 100 ? fmt::format("{:#.3g}", value) : fmt::format("{:.0f}", value);
}

std::string figure(const Case& test, double seconds) {
  if (test.pattern != Pattern::stream) return three_digits(seconds * 1e6) + " µs";
  if (test.size < 1024) return three_digits(1e-6 / seconds) + " M/s";
  return three_digits(static_cast<double>(test.size) / seconds / (1 << 30)) + " GiB/s";
}

/// The median of the rounds' ratios, and their range.
std::string ratio(const Case& test, const Rounds& own, const Rounds& peer) {
  Rounds ratios(own.size());
  std::ranges::transform(own, peer, ratios.begin(), [&test](double mine, double theirs) {
    return test.pattern == Pattern::stream ? theirs / mine : mine / theirs;
  });
  const auto [least, most] = std::ranges::minmax(ratios);
  return fmt::format("{} ({} to {})", three_digits(median(ratios)), three_digits(least),
                     three_digits(most));
}

/// The subject's rounds, and then each peer's.
std::vector<Rounds> measure(const Row& row, std::size_t pairs) {
  std::vector<Contender> all{row.subject};
  all.insert(all.end(), row.peers.begin(), row.peers.end());
  std::vector<Rounds> seconds(all.size());
  for (std::size_t round = 0; round < pairs; ++round) {
    for (std::size_t turn = 0; turn < all.size(); ++turn) {
      const std::size_t index = (turn + round) % all.size();
      Case test = row.test;
      test.iters /= all[index].fewer_iters;
      seconds[index].push_back(all[index].run(test));
    }
  }
  return seconds;
}

void print_table(const std::vector<Row>& rows, std::size_t pairs) {
  std::cout << "\n| Case | Ferry | Peer | Peer's figure | Ratio (range) |\n|---|---|---|---|---|\n";
  for (const Row& row : rows) {
    const auto seconds = measure(row, pairs);
    for (std::size_t index = 0; index < row.peers.size(); ++index) {
      const Rounds& peer = seconds[index + 1];
      std::cout << fmt::format("| {} | {} | {} | {} | {} |\n", row.name,
                               figure(row.test, median(seconds[0])), row.peers[index].name,
                               figure(row.test, median(peer)), ratio(row.test, seconds[0], peer))
                << std::flush;
    }
  }
}

/// It has a column for each link and pattern among the rows.
void print_sweep(const std::vector<Row>& rows, std::size_t pairs, const std::string& plot_file) {
  std::vector<Point> points;
  std::vector<std::string> columns;
  std::map<std::uint64_t, std::map<std::string, std::string>> lines;
  for (const Row& row : rows) {
    const auto seconds = measure(row, pairs);
    const Case& test = row.test;
    points.push_back({test, median(seconds[0]), median(seconds[1])});
    const std::string column =
        name_of(test.link) + (test.pattern == Pattern::stream ? " stream" : " latency");
    if (std::ranges::count(columns, column) == 0) columns.push_back(column);
    lines[test.size][column] = ratio(test, seconds[0], seconds[1]);
  }
  std::string heading = "| Size |";
  std::string rule = "|---|";
  for (const std::string& column : columns) {
    heading += ' ' + column + " |";
    rule += "---|";
  }
  std::cout << '\n' << heading << '\n' << rule << '\n';
  for (auto& [size, cells] : lines) {
    std::cout << "| " << size_text(size) << " |";
    for (const std::string& column : columns) std::cout << ' ' << cells[column] << " |";
    std::cout << '\n';
  }
  if (!(std::ofstream(plot_file) << plot(points) << std::flush))
    throw std::runtime_error("cannot write " + plot_file);
  std::cout << "\nThe plot is in " << plot_file << '\n';
}

void print_instructions(const std::vector<CountedRow>& rows) {
  const std::string version = valgrind_version();
  if (version.empty()) {
    std::cout << "Instructions: skipped, because there is no valgrind on PATH\n";
    return;
  }
  std::cout << "Instructions in user space, for one message of a stream or one round trip, by "
            << version << "\n\n| Case | Sender | Receiver |\n|---|---|---|\n";
  for (const CountedRow& row : rows) {
    const auto [sender, receiver] = count_instructions(row);
    std::cout << fmt::format("| {} | {:.0f} | {:.0f} |\n", row.name, sender, receiver)
              << std::flush;
  }
}

void print_times(std::vector<Row> table, std::vector<Row> sweep, std::size_t pairs,
                 const std::string& plot_file) {
  if (const std::string version = ucx_version(); version.empty()) {
    std::cout << "UCX: skipped, because there is no ucx_perftest on PATH\n";
    sweep.clear();
    for (Row& row : table)
      std::erase_if(row.peers, [](const Contender& peer) { return peer.name.starts_with("UCX"); });
  } else {
    std::cout << fmt::format("UCX {}: shm uses {}; TCP uses {}\n", version,
                             ucx_transport(Link::shm), ucx_transport(Link::tcp));
  }
  if (const std::string version = erlang_version(); version.empty()) {
    std::cout << "Erlang: skipped, because it is not installed\n";
    std::erase_if(table, [](const Row& row) {
      return std::ranges::count(row.peers, "Erlang", &Contender::name) > 0;
    });
  } else {
    std::cout << "Erlang/OTP " << version << '\n';
  }
  if (const std::string version = open_mpi_version(); version.empty()) {
    std::cout << "Open MPI: skipped, because CMake did not find it\n";
    std::erase_if(table, [](const Row& row) {
      return std::ranges::count(row.peers, "Open MPI", &Contender::name) > 0;
    });
  } else {
    std::cout << "Open MPI " << version << '\n';
  }
  std::cout << fmt::format(
      "ZeroMQ {}, gRPC {}\nMedians of {} interleaved runs. The ratio is Ferry to the peer: lower "
      "is better for times, higher for the rest.\n",
      zeromq_version(), grpc_version(), pairs);
  if (!table.empty()) print_table(table, pairs);
  if (!sweep.empty()) print_sweep(sweep, pairs, plot_file);
}

template <class AnyRow>
std::vector<AnyRow> named(const std::string& part, std::vector<AnyRow> rows) {
  std::erase_if(rows, [&part](const AnyRow& row) {
    return CLI::detail::to_lower(row.name).find(CLI::detail::to_lower(part)) == std::string::npos;
  });
  return rows;
}

int run(int argc, char** argv) {
  CLI::App app("Compares Ferry with UCX, Open MPI, ZeroMQ, gRPC, caf::io, Erlang and raw floors.");
  std::size_t pairs = 15;
  std::string only;
  std::string plot_file = "sizes.svg";
  app.add_option("--pairs", pairs, "Interleaved runs of each contender")
      ->check(CLI::Range(1, 1000));
  app.add_option("--only", only,
                 "Only the cases whose name contains this, such as 'plain loop', 'sweep, shm', "
                 "'collective', 'cluster' or 'instructions'");
  app.add_option("--plot", plot_file, "Where the sweep's plot goes")->take_last();
  CLI11_PARSE(app, argc, argv);

  auto table = named(only, table_rows());
  for (const Row& row : named(only, key_rows())) table.push_back(row);
  for (const Row& row : named(only, collective_rows())) table.push_back(row);
  for (const Row& row : named(only, request_rows())) table.push_back(row);
  const auto clustered = named(only, cluster_rows());
  const auto sweep = named(only, sweep_rows());
  const auto counted = named(only, counted_rows());
  const bool timed = !table.empty() || !sweep.empty();
  if (!timed && counted.empty() && clustered.empty())
    throw std::runtime_error("no case's name contains \"" + only + '"');
  if (timed) print_times(table, sweep, pairs, plot_file);
  if (timed && !counted.empty()) std::cout << '\n';
  if (!counted.empty()) print_instructions(counted);
  if (!clustered.empty() && (timed || !counted.empty())) std::cout << '\n';
  if (!clustered.empty()) print_cluster_table(clustered);
  return 0;
}

}  // namespace

int main(int argc, char** argv) {
  try {
    return run(argc, argv);
  } catch (const std::exception& failure) {
    std::cerr << "ferry-bench: " << failure.what() << '\n';
    return 1;
  }
}
