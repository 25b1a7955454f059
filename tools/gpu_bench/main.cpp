// Compares Ferry's two GPU paths at 64 MiB with the driver's own copies, and with the bare links.

#include <cuda.h>
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <bit>
#include <chrono>
#include <filesystem>
#include <iostream>
#include <nlohmann/json.hpp>

#include "tools/process/process.hpp"

namespace {

constexpr std::size_t payload_size = std::size_t{64} << 20;

void check(CUresult result) {
  if (result != CUDA_SUCCESS)
    throw std::runtime_error(fmt::format("CUDA failed with error {}", static_cast<int>(result)));
}

/// MiB/s.
double copy_rate(CUdeviceptr to, CUdeviceptr from, int copies) {
  check(cuMemcpyAsync(to, from, payload_size, nullptr));
  check(cuStreamSynchronize(nullptr));
  const auto start = std::chrono::steady_clock::now();
  for (int copy = 0; copy < copies; ++copy) check(cuMemcpyAsync(to, from, payload_size, nullptr));
  check(cuStreamSynchronize(nullptr));
  const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
  return copies * static_cast<double>(payload_size >> 20) / time.count();
}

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

struct Row {
  std::string name;
  std::vector<double> own = {};
  std::vector<double> floor = {};
  std::vector<double> ratios = {};

  void add(double ferry, double other) {
    own.push_back(ferry);
    floor.push_back(other);
    ratios.push_back(ferry / other);
  }

  void print() {
    for (auto* values : {&own, &floor, &ratios}) std::ranges::sort(*values);
    const std::size_t middle = own.size() / 2;
    std::cout << fmt::format("| {} | {:.3g} GiB/s | {:.3g} GiB/s | {:.2f} | {:.2f} to {:.2f} |\n",
                             name, own[middle] / 1024, floor[middle] / 1024, ratios[middle],
                             ratios.front(), ratios.back());
  }
};

void compare(int rounds) {
  CUdevice device = 0;
  CUcontext context = nullptr;
  std::array<char, 256> name{};
  check(cuInit(0));
  check(cuDeviceGet(&device, 0));
  check(cuDeviceGetName(name.data(), name.size() - 1, device));
  check(cuDevicePrimaryCtxRetain(&context, device));
  check(cuCtxPushCurrent(context));
  CUdeviceptr first = 0;
  CUdeviceptr second = 0;
  void* host = nullptr;
  check(cuMemAlloc(&first, payload_size));
  check(cuMemAlloc(&second, payload_size));
  check(cuMemHostAlloc(&host, payload_size, 0));
  const auto pinned = std::bit_cast<CUdeviceptr>(host);

  // Each run lasts about as long, whatever the hardware.
  const auto count_for = [](double rate) {
    return std::clamp(static_cast<int>(rate / 256), 2, 10'000);
  };
  const int on_device = count_for(copy_rate(first, second, 2));
  const int staged = std::min(on_device, 40);
  std::array rows{Row{"IPC, to a device-to-device copy"},
                  Row{"staged over shm, to the slower of the pinned copy and the link"},
                  Row{"staged over tcp, to the slower of the pinned copy and the link"}};
  for (int round = 0; round < rounds; ++round) {
    rows[0].add(ferry_rate("shm", "ipc", on_device), copy_rate(first, second, on_device));
    const double bus = std::min(copy_rate(pinned, first, staged), copy_rate(first, pinned, staged));
    rows[1].add(ferry_rate("shm", "staged", staged), std::min(bus, ferry_rate("shm", "", staged)));
    rows[2].add(ferry_rate("tcp", "staged", staged), std::min(bus, ferry_rate("tcp", "", staged)));
  }
  std::cout << fmt::format(
      "{}, 64 MiB, medians of {} interleaved runs\n\n| Case | Ferry | Floor | Ratio | Spread "
      "|\n|---|---|---|---|---|\n",
      name.data(), rounds);
  for (Row& row : rows) row.print();
}

}  // namespace

int main(int argc, char** argv) {
  const std::string rounds = argc == 2 ? argv[1] : "7";
  if (argc > 2 || rounds.size() > 3 ||
      rounds.find_first_not_of("0123456789") != std::string::npos || std::stoi("0" + rounds) == 0) {
    std::cerr << "usage: ferry-gpu-bench [ROUNDS], from 1 to 999\n";
    return 2;
  }
  try {
    compare(std::stoi(rounds));
  } catch (const std::exception& failure) {
    std::cerr << "ferry-gpu-bench: " << failure.what() << '\n';
    return 1;
  }
}
