#pragma once

#include <cstdint>

// What a kernel is given of a `DeviceList`. This header and device.cuh need only C++17.

namespace ferry {

/// Pass it to a kernel by value. It is valid while its list is.
struct DeviceView {
  struct Entry {
    unsigned char* local;
    std::uint64_t local_size;
    unsigned char* remote;
    std::uint64_t remote_size;
  };

  const Entry* entries;  ///< In device memory.
  std::uint64_t count;
};

}  // namespace ferry
