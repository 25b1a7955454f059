#pragma once

#include <cuda.h>
#include <fmt/format.h>

#include <array>
#include <bit>
#include <chrono>
#include <stdexcept>

// The floor: what the driver does by itself.

namespace gpu_bench {

inline constexpr std::size_t payload_size = std::size_t{64} << 20;

inline void check(CUresult result) {
  if (result != CUDA_SUCCESS)
    throw std::runtime_error(fmt::format("CUDA failed with error {}", static_cast<int>(result)));
}

/// MiB/s of calling `move` that many times, after one call to warm up. `finish` waits for them all.
double rate_of(std::size_t size, int count, auto move, auto finish) {
  move();
  finish();
  const auto start = std::chrono::steady_clock::now();
  for (int each = 0; each < count; ++each) move();
  finish();
  const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
  return count * static_cast<double>(size) / (1 << 20) / time.count();
}

/// Makes the first GPU's context current, with three allocations of `payload_size`.
struct Gpu {
  Gpu() {
    CUdevice device = 0;
    CUcontext context = nullptr;
    void* host = nullptr;
    check(cuInit(0));
    check(cuDeviceGet(&device, 0));
    check(cuDevicePrimaryCtxRetain(&context, device));
    check(cuCtxPushCurrent(context));
    check(cuMemAlloc(&first, payload_size));
    check(cuMemAlloc(&second, payload_size));
    check(cuMemHostAlloc(&host, payload_size, 0));
    pinned = std::bit_cast<CUdeviceptr>(host);
  }

  /// MiB/s. With `one_at_a_time` each copy is waited for.
  static double copy_rate(CUdeviceptr to, CUdeviceptr from, std::size_t size, int count,
                          bool one_at_a_time = false) {
    const auto finish = [] { check(cuStreamSynchronize(nullptr)); };
    const auto copy = [&] {
      check(cuMemcpyAsync(to, from, size, nullptr));
      if (one_at_a_time) finish();
    };
    return rate_of(size, count, copy, finish);
  }

  CUdeviceptr first = 0;
  CUdeviceptr second = 0;
  CUdeviceptr pinned = 0;
};

}  // namespace gpu_bench
