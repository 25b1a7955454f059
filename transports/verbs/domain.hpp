#pragma once

#include "ferry/buffer.hpp"
#include "transports/verbs/one_sided.hpp"
#include "transports/verbs/ports.hpp"

namespace ferry::detail::verbs {

class MemoryRegion;

/// An open device with its protection domain. Whatever was made in it keeps it. Any thread.
class Domain : public std::enable_shared_from_this<Domain> {
 public:
  static Result<std::shared_ptr<Domain>> open(const Settings& settings);

  /// `access` has `ibv_access_flags`.
  Result<std::unique_ptr<MemoryRegion>> enroll(std::span<std::byte> memory, unsigned access);

  [[nodiscard]] std::string name() const { return ::ibv_get_device_name(device->device); }

  DeviceHandle device;
  ibv_device_attr limits{};
  Owned<ibv_pd, ibv_dealloc_pd> protection;
};

class MemoryRegion final : public Registration {
 public:
  MemoryRegion(std::shared_ptr<Domain> domain, ibv_mr& region, unsigned access) noexcept
      : domain_(std::move(domain)), region_(&region), access_(access) {
    key = {std::bit_cast<std::uintptr_t>(region.addr), region.rkey,
           (access & IBV_ACCESS_REMOTE_ATOMIC) != 0 ? 1U : 0U};
  }

  [[nodiscard]] std::uint32_t local_key() const noexcept { return region_->lkey; }
  [[nodiscard]] unsigned access() const noexcept { return access_; }
  [[nodiscard]] bool covers(std::span<const std::byte> memory) const noexcept {
    const auto start = std::bit_cast<std::uintptr_t>(memory.data());
    return start >= key.address && start + memory.size() <= key.address + region_->length;
  }

 private:
  std::shared_ptr<Domain> domain_;
  Owned<ibv_mr, ibv_dereg_mr> region_;
  unsigned access_;
};

/// Registered memory of a link's own.
struct OwnMemory {
  static Result<OwnMemory> allocate(Domain& domain, std::size_t size);

  Buffer buffer;
  std::unique_ptr<MemoryRegion> region;
};

}  // namespace ferry::detail::verbs
