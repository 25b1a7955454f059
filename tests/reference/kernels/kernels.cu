#include "ferry/device.cuh"
#include "tests/reference/kernels/kernels.hpp"

namespace ferry::testing {
namespace {

using device::Level;

__device__ std::int64_t answer;

template <Level Together>
__global__ void put_and_signal(DeviceView list, KernelPut put) {
  const auto status = device::put<Together>(list, put.index, put.local_offset, put.remote_offset,
                                            put.size, {0, put.counter_offset, 1});
  if (threadIdx.x == 0 && threadIdx.y == 0) answer = static_cast<std::int64_t>(status);
}

__global__ void read(const std::uint64_t* counter) {
  answer = static_cast<std::int64_t>(device::read_counter(counter));
}

std::int64_t await_answer() {
  std::int64_t value = -1;
  const bool ran = cudaGetLastError() == cudaSuccess &&
                   cudaMemcpyFromSymbol(&value, answer, sizeof value) == cudaSuccess;
  return ran ? value : -1;
}

}  // namespace

std::int64_t put_from_kernel(const DeviceView& list, const KernelPut& put) {
  switch (static_cast<Level>(put.level)) {
    case Level::thread: put_and_signal<Level::thread><<<1, 1>>>(list, put); break;
    case Level::warp: put_and_signal<Level::warp><<<1, 32>>>(list, put); break;
    case Level::block: put_and_signal<Level::block><<<1, dim3(64, 3)>>>(list, put); break;
  }
  return await_answer();
}

std::int64_t read_counter_in_kernel(const void* counter) {
  read<<<1, 1>>>(static_cast<const std::uint64_t*>(counter));
  return await_answer();
}

const char* why_runtime_is_unusable() {
  int count = 0;
  const cudaError_t result = cudaGetDeviceCount(&count);
  return result == cudaSuccess ? nullptr : cudaGetErrorString(result);
}

}  // namespace ferry::testing

// The kernel in the docs.
__global__ void push(ferry::DeviceView list, std::uint64_t size) {
  using namespace ferry::device;
  put<Level::block>(list, /*entry*/ 0, /*from*/ 0, /*to*/ 0, size, Signal{0, /*offset*/ size, 1});
}
