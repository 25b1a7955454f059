// Runs Ferry beside its peers, interleaved, and prints the median ratios as a Markdown table.

#include <fmt/core.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <iostream>
#include <vector>

#include "tools/bench/contenders.hpp"

namespace {

using namespace ferry::bench;

struct Contender {
  std::string name;
  double (*run)(const Case&);

  /// For a peer that is so much slower that it would take too long otherwise.
  std::uint64_t fewer_iters = 1;
};

struct Row {
  std::string name;
  Case test;
  std::vector<Contender> peers;
};

constexpr std::uint64_t mebibyte = 1 << 20;

std::vector<Row> tag_rows() {
  const Contender ucx{"UCX", run_ucx};
  const Contender zeromq{"ZeroMQ", run_zeromq};
  const Contender socket{"bare socket", run_bare_socket};
  return {
      {"shm, 8 B latency",
       {Link::shm, Pattern::ping_pong, 8, 1'000'000},
       {ucx, {"cache line", run_cache_line}}},
      {"shm, 8 B rate", {Link::shm, Pattern::stream, 8, 10'000'000}, {ucx}},
      {"shm, 1 MiB bandwidth",
       {Link::shm, Pattern::stream, mebibyte, 5'000},
       {ucx, {"one core's copy", run_cross_memory_copy}}},
      {"TCP, 8 B latency",
       {Link::tcp, Pattern::ping_pong, 8, 50'000},
       {ucx, {"ZeroMQ", run_zeromq, 5}, socket}},
      {"TCP, 8 B rate", {Link::tcp, Pattern::stream, 8, 5'000'000}, {{"UCX", run_ucx, 25}, zeromq}},
      {"TCP, 1 MiB bandwidth",
       {Link::tcp, Pattern::stream, mebibyte, 2'000},
       {ucx, zeromq, socket}},
  };
}

std::vector<Row> rows() {
  std::vector<Row> all = tag_rows();
  const std::vector<Row> tagged = all;
  for (const auto& [verb, name] : {std::pair(Verb::active, "active"), std::pair(Verb::put, "put"),
                                   std::pair(Verb::get, "get")}) {
    for (Row row : tagged) {
      if (verb == Verb::get && row.test.pattern == Pattern::ping_pong) continue;
      row.name.insert(row.name.find(' ') + 1, std::string(name) + ", ");
      row.test.verb = verb;
      row.peers.resize(1);
      if (verb == Verb::active) row.peers.push_back({"Ferry's tags", run_ferry_tags});
      all.push_back(row);
    }
  }
  for (const auto& [link, link_name] : {std::pair(Link::shm, "shm"), std::pair(Link::tcp, "TCP")}) {
    for (const auto& [verb, name] :
         {std::pair(Verb::pinned_actor, "pinned"), std::pair(Verb::scheduled_actor, "scheduled")}) {
      const std::uint64_t more = verb == Verb::pinned_actor ? 5 : 1;
      const std::string row = fmt::format("{}, {} actors, 8 B ", link_name, name);
      all.push_back({row + "latency",
                     {link, Pattern::ping_pong, 8, more * 10'000, verb},
                     {{"caf::io", run_caf_io, more}}});
      all.push_back({row + "rate",
                     {link, Pattern::stream, 8, more * 100'000, verb},
                     {{"caf::io", run_caf_io, more}}});
    }
  }
  return all;
}

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

std::string figure(const Case& test, double seconds) {
  if (test.pattern == Pattern::ping_pong) return fmt::format("{:.3g} us", seconds * 1e6);
  if (test.size < 1024) return fmt::format("{:.3g} M/s", 1e-6 / seconds);
  return fmt::format("{:.3g} GiB/s", static_cast<double>(test.size) / seconds / (1 << 30));
}

void compare(const Row& row, std::size_t pairs) {
  std::vector<Contender> all{{"Ferry", run_ferry}};
  all.insert(all.end(), row.peers.begin(), row.peers.end());
  std::vector<std::vector<double>> seconds(all.size());
  for (std::size_t round = 0; round < pairs; ++round) {
    for (std::size_t turn = 0; turn < all.size(); ++turn) {
      const std::size_t index = (turn + round) % all.size();
      Case test = row.test;
      test.iters /= all[index].fewer_iters;
      seconds[index].push_back(all[index].run(test));
    }
  }
  for (std::size_t index = 1; index < all.size(); ++index) {
    std::vector<double> ratios;
    for (std::size_t round = 0; round < pairs; ++round) {
      const double ratio = seconds[0][round] / seconds[index][round];
      ratios.push_back(row.test.pattern == Pattern::ping_pong ? ratio : 1 / ratio);
    }
    const auto [least, most] = std::ranges::minmax(ratios);
    std::cout << fmt::format("| {} | {} | {} | {} | {:.2f} | {:.2f} to {:.2f} |\n", row.name,
                             figure(row.test, median(seconds[0])), all[index].name,
                             figure(row.test, median(seconds[index])), median(ratios), least, most)
              << std::flush;
  }
}

int run(int argc, char** argv) {
  CLI::App app("Compares Ferry with UCX, ZeroMQ and raw floors, on loopback and cores 0 and 1.");
  std::size_t pairs = 7;
  std::string only;
  app.add_option("--pairs", pairs, "Interleaved runs of each contender")
      ->check(CLI::Range(5, 1000));
  app.add_option("--only", only, "Only the cases whose name contains this");
  CLI11_PARSE(app, argc, argv);

  auto chosen = rows();
  std::erase_if(chosen, [&only](const Row& row) {
    return CLI::detail::to_lower(row.name).find(CLI::detail::to_lower(only)) == std::string::npos;
  });
  if (chosen.empty()) throw std::runtime_error("no case's name contains \"" + only + '"');

  if (const std::string version = ucx_version(); version.empty()) {
    std::cout << "UCX: skipped, because there is no ucx_perftest on PATH\n";
    for (Row& row : chosen)
      std::erase_if(row.peers, [](const Contender& peer) { return peer.run == run_ucx; });
  } else {
    std::cout << fmt::format("UCX {}: shm uses {}; TCP uses {}\n", version,
                             ucx_transport(Link::shm), ucx_transport(Link::tcp));
  }
  std::cout << fmt::format(
                   "ZeroMQ {}\nMedians of {} interleaved runs. The ratio is Ferry to the peer: "
                   "lower is better "
                   "for latency, higher for the rest.\n\n| Case | Ferry | Peer | Peer's figure | "
                   "Ratio | Spread |\n"
                   "|---|---|---|---|---|---|\n",
                   zeromq_version(), pairs)
            << std::flush;
  for (const Row& row : chosen) compare(row, pairs);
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
