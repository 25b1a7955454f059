#pragma once

#include <cstdint>
#include <iosfwd>
#include <string>
#include <string_view>
#include <vector>

#include "ferry/result.hpp"

namespace ferry {

enum class MemoryKind : std::uint8_t { host, device };

/// Where memory lives. The default is the CPU.
class Device {
 public:
  Device() = default;

  /// Reads `cpu`, `CPU:0`, `/device:CPU:0`, `cuda`, `cuda:0`, `GPU:0` or `/device:GPU:0`, in any
  /// case. Any other name is `invalid_argument`, and a device that is not here is `not_found`.
  static Result<Device> named(std::string_view name);

  [[nodiscard]] MemoryKind kind() const noexcept { return kind_; }

  /// Counts from 0 within its kind.
  [[nodiscard]] int index() const noexcept { return index_; }

  /// "cpu" or "cuda:N".
  [[nodiscard]] std::string name() const;

  friend bool operator==(Device, Device) = default;

 private:
  Device(MemoryKind kind, int index) noexcept : kind_(kind), index_(index) {}

  MemoryKind kind_ = MemoryKind::host;
  int index_ = 0;
};

/// The devices whose memory Ferry can use, the CPU first.
std::vector<Device> devices();

std::ostream& operator<<(std::ostream& out, Device device);

}  // namespace ferry
