#pragma once

#include <cstdint>

// The form in which a kernel sees a `DeviceList`. This header and device.cuh need only C++17.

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
