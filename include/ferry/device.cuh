#pragma once

#include <cstdint>

#include "ferry/device_view.hpp"

// Puts from inside a kernel, to the regions of a `ferry::DeviceList`.

namespace ferry::device {

/// Which threads make a call together, all with the same arguments. A warp means all 32 lanes.
enum class Level : std::uint8_t { thread, warp, block };

/// With any status but `ok`, no byte was touched.
enum class Status : std::uint8_t { ok, no_such_entry, out_of_bounds, misaligned };

/// Adds `amount` to the 64-bit counter at `offset` in the remote region of entry `index`.
struct Signal {
  std::uint64_t index;
  std::uint64_t offset;
  std::uint64_t amount;
};

namespace detail {

__device__ inline bool is_within(std::uint64_t offset, std::uint64_t length, std::uint64_t size) {
  return offset <= size && length <= size - offset;
}

template <Level Together>
__device__ unsigned own_rank() {
  const unsigned in_block = threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z);
  return Together == Level::thread ? 0 : Together == Level::warp ? in_block % 32 : in_block;
}

template <Level Together>
__device__ unsigned member_count() {
  return Together == Level::thread ? 1
         : Together == Level::warp ? 32
                                   : blockDim.x * blockDim.y * blockDim.z;
}

template <Level Together>
__device__ void meet() {
  if constexpr (Together == Level::warp) __syncwarp();
  if constexpr (Together == Level::block) __syncthreads();
}

/// Copies as many whole words as fit in `size`, and returns the number of bytes copied.
template <Level Together, class Word>
__device__ std::uint64_t copy_words(unsigned char* to, const unsigned char* from,
                                    std::uint64_t size) {
  const std::uint64_t count = size / sizeof(Word);
  for (std::uint64_t word = own_rank<Together>(); word < count; word += member_count<Together>())
    reinterpret_cast<Word*>(to)[word] = reinterpret_cast<const Word*>(from)[word];
  return count * sizeof(Word);
}

__device__ inline Status check(const DeviceView& list, const Signal& signal) {
  if (signal.index >= list.count) return Status::no_such_entry;
  const DeviceView::Entry& entry = list.entries[signal.index];
  if (!is_within(signal.offset, sizeof(std::uint64_t), entry.remote_size))
    return Status::out_of_bounds;
  const auto address = reinterpret_cast<std::uintptr_t>(entry.remote) + signal.offset;
  return address % sizeof(std::uint64_t) == 0 ? Status::ok : Status::misaligned;
}

}  // namespace detail

/// Copies from the local region of entry `index` to its remote one. The copy includes what the
/// calling threads wrote before the call. The peer can rely on the data only after a signal.
template <Level Together = Level::thread>
__device__ Status put(const DeviceView& list, std::uint64_t index, std::uint64_t local_offset,
                      std::uint64_t remote_offset, std::uint64_t size) {
  if (index >= list.count) return Status::no_such_entry;
  const DeviceView::Entry entry = list.entries[index];
  if (!detail::is_within(local_offset, size, entry.local_size) ||
      !detail::is_within(remote_offset, size, entry.remote_size))
    return Status::out_of_bounds;
  unsigned char* to = entry.remote + remote_offset;
  const unsigned char* from = entry.local + local_offset;
  const auto both = reinterpret_cast<std::uintptr_t>(to) | reinterpret_cast<std::uintptr_t>(from);
  detail::meet<Together>();
  std::uint64_t done = 0;
  if (both % sizeof(uint4) == 0) {
    done = detail::copy_words<Together, uint4>(to, from, size);
  } else if (both % sizeof(unsigned) == 0) {
    done = detail::copy_words<Together, unsigned>(to, from, size);
  }
  detail::copy_words<Together, unsigned char>(to + done, from + done, size - done);
  detail::meet<Together>();
  return Status::ok;
}

/// Adds to the counter once, after everything that the calling threads have put is visible.
template <Level Together = Level::thread>
__device__ Status signal(const DeviceView& list, const Signal& counter) {
  if (const Status status = detail::check(list, counter); status != Status::ok) return status;
  __threadfence_system();
  detail::meet<Together>();
  if (detail::own_rank<Together>() == 0) {
    __threadfence_system();
    atomicAdd_system(
        reinterpret_cast<unsigned long long*>(list.entries[counter.index].remote + counter.offset),
        counter.amount);
  }
  return Status::ok;
}

/// `put`, then `signal`. Both are checked first.
template <Level Together = Level::thread>
__device__ Status put(const DeviceView& list, std::uint64_t index, std::uint64_t local_offset,
                      std::uint64_t remote_offset, std::uint64_t size, const Signal& counter) {
  Status status = detail::check(list, counter);
  if (status == Status::ok) status = put<Together>(list, index, local_offset, remote_offset, size);
  return status == Status::ok ? signal<Together>(list, counter) : status;
}

/// Reads a counter in local memory. What the peer put before it signalled is visible afterwards.
__device__ inline std::uint64_t read_counter(const std::uint64_t* counter) {
  const std::uint64_t value = *static_cast<const volatile std::uint64_t*>(counter);
  __threadfence_system();
  return value;
}

}  // namespace ferry::device
