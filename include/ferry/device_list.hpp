#pragma once

#include "ferry/device_view.hpp"
#include "ferry/remote_region.hpp"

// The host side of puts from inside a kernel.

namespace ferry {

/// A peer's region in GPU memory, and the local region that kernels put from. An entry that is only
/// signalled needs no local region.
struct DeviceEntry {
  const RemoteRegion* remote = nullptr;
  const Region* local = nullptr;
  /// Promises that no other GPU, and no host, updates the counters that this GPU signals there.
  /// GPUs without native atomics between them, as over PCIe, need that, or signals would be lost.
  bool sole_signaller = false;
};

/// Regions that kernels can put to, through device.cuh. It keeps them mapped, so revoking one of
/// their keys, or closing a local one, waits until it is dropped. Every call works from any thread.
class DeviceList {
 public:
  /// Maps the entries for kernels in the primary context of `device`. Their endpoints must belong
  /// to one worker. A failure names the entry: `invalid_argument` for host memory, `unauthorized`
  /// for a key that is revoked or not for writing, and `unsupported` for a peer that kernels cannot
  /// reach.
  static Future<DeviceList> create(Device device, std::span<const DeviceEntry> entries);

  [[nodiscard]] DeviceView view() const& noexcept {
    return {static_cast<const DeviceView::Entry*>(state_.data()),
            state_.size() / sizeof(DeviceView::Entry)};
  }
  void view() const&& = delete;

  /// Keeps the regions mapped until the work now queued in `stream` is done, even if the list is
  /// dropped earlier.
  void after(CudaStream stream) const {
    detail::order_after(detail::Access::state(state_), stream);
  }

 private:
  friend detail::Access;
  explicit DeviceList(Buffer table) noexcept : state_(std::move(table)) {}

  Buffer state_;
};

}  // namespace ferry
