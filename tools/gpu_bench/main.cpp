// Compares Ferry's GPU paths with the driver's own copies, and with the bare links. Each row runs
// in a process of its own, under a deadline.

#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <filesystem>
#include <iostream>
#include <nlohmann/json.hpp>

#include "tools/gpu_bench/framework_peer.hpp"

namespace {

using namespace gpu_bench;

constexpr unsigned row_deadline = 25;
/// No new round starts after this, so that a slow machine still gives figures.
constexpr std::chrono::seconds time_for_rounds{12};

constexpr std::array row_names{
    "64 MiB by IPC, to a device-to-device copy",
    "1 MiB views of one allocation, sent and dropped, to a copy that is waited for",
    "1,000 scattered pages of 32 KiB in a batch, to one copy of their size",
    "64 MiB staged over shm, to the slower of the pinned copy and the link",
    "64 MiB staged over tcp, to the slower of the pinned copy and the link"};

/// MiB/s. `path` is the one that GPU memory has to take, or empty for host memory.
double ferry_rate(const std::string& link, const std::string& path, int messages) {
  const auto ferry = std::filesystem::path(ferry::tools::own_program()).replace_filename("ferry");
  // A staged payload goes in chunks, so the bare link does too.
  ferry::tools::Process run(
      {ferry, "perf", "tag-bw", "--json", "--size", std::to_string(payload_size), "--iters",
       std::to_string(messages), "--transport", link, "--memory", path.empty() ? "heap" : "cuda"},
      {{path == "ipc" ? "FERRY_CUDA_IPC=on" : "FERRY_CUDA_IPC=off",
        "FERRY_CROSS_MEMORY_ATTACH=off"}});
  const std::string output = run.read_rest();
  if (run.wait() != 0) throw std::runtime_error("ferry perf failed");
  const auto result = nlohmann::json::parse(output);
  if (result.value("gpu_path", "") != path)
    throw std::runtime_error("the payloads did not take the path " + path);
  return result.at("mib_per_s");
}

/// Ferry's rate and the floor's.
using Rates = std::pair<double, double>;

void print_row(const char* name, const std::vector<Rates>& rounds) {
  const auto sorted = [&rounds](auto figure) {
    std::vector<double> values(rounds.size());
    std::ranges::transform(rounds, values.begin(), figure);
    std::ranges::sort(values);
    return values;
  };
  const std::size_t middle = rounds.size() / 2;
  const auto ratios = sorted([](const Rates& each) { return each.first / each.second; });
  std::cout << fmt::format(
      "| {} | {:.3g} GiB/s | {:.3g} GiB/s | {:.2f} | {:.2f} to {:.2f} | {} |\n", name,
      sorted(&Rates::first)[middle] / 1024, sorted(&Rates::second)[middle] / 1024, ratios[middle],
      ratios.front(), ratios.back(), rounds.size());
}

void run_row(std::size_t row, std::size_t most_rounds) {
  ::alarm(row_deadline);
  const auto start = std::chrono::steady_clock::now();
  const Gpu gpu;
  // Each run lasts about as long, whatever the hardware.
  const int count = std::clamp(
      static_cast<int>(Gpu::copy_rate(gpu.first, gpu.second, payload_size, 2) / 512), 2, 2'000);
  const int staged = std::min(count, 20);
  std::optional<FrameworkPeer> peer;
  if (row == 1 || row == 2) peer.emplace(gpu.first);
  const auto measure = [&]() -> Rates {
    const auto within_gpu = [&](std::size_t size, bool one_at_a_time) {
      return Gpu::copy_rate(gpu.second, gpu.first, size, count, one_at_a_time);
    };
    if (row == 0) return {ferry_rate("shm", "ipc", count), within_gpu(payload_size, false)};
    if (peer && row == 1) return {peer->view_rate(count), within_gpu(view_size, true)};
    if (peer) return {peer->page_rate(staged), within_gpu(page_count * page_size, true)};
    const char* link = row == 3 ? "shm" : "tcp";
    return {ferry_rate(link, "staged", staged),
            std::min({Gpu::copy_rate(gpu.pinned, gpu.first, payload_size, staged),
                      Gpu::copy_rate(gpu.first, gpu.pinned, payload_size, staged),
                      ferry_rate(link, "", staged)})};
  };
  std::vector<Rates> rounds{measure()};
  while (rounds.size() < most_rounds && std::chrono::steady_clock::now() - start < time_for_rounds)
    rounds.push_back(measure());
  print_row(row_names.at(row), rounds);
}

int run_rows(const std::string& rounds) {
  std::cout << or_throw(ferry::gpu_names()).front() << ", medians of interleaved rounds\n\n"
            << "| Case | Ferry | Floor | Ratio | Spread | Rounds |\n|---|---|---|---|---|---|\n"
            << std::flush;
  int status = 0;
  for (std::size_t row = 0; row < row_names.size(); ++row) {
    ferry::tools::Process child(
        {ferry::tools::own_program(), "--row", std::to_string(row), rounds});
    const std::string line = child.read_line().value_or("");
    const int ending = child.wait();
    if (ending != 0) status = 1;
    std::cout << (ending == 0 ? line
                              : fmt::format("| {} | {} | | | | |", row_names.at(row),
                                            ending == 128 + SIGALRM ? "timed out" : "failed"))
              << '\n'
              << std::flush;
  }
  return status;
}

int run(const std::vector<std::string>& arguments) {
  if (arguments.size() == 2 && arguments[0] == "--peer") {
    be_peer(arguments[1]);
    return 0;
  }
  if (arguments.size() == 3 && arguments[0] == "--row") {
    run_row(std::stoul(arguments[1]), std::stoul(arguments[2]));
    return 0;
  }
  const std::string rounds = arguments.empty() ? "7" : arguments[0];
  if (arguments.size() > 1 || rounds.size() > 3 ||
      rounds.find_first_not_of("0123456789") != std::string::npos || std::stoi("0" + rounds) == 0) {
    std::cerr << "usage: ferry-gpu-bench [ROUNDS], from 1 to 999\n";
    return 2;
  }
  return run_rows(rounds);
}

}  // namespace

int main(int argc, char** argv) {
  try {
    return run({argv + 1, argv + argc});
  } catch (const std::exception& failure) {
    std::cerr << "ferry-gpu-bench: " << failure.what() << '\n';
    return 1;
  }
}
