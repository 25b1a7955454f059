#pragma once

#include "ferry/buffer.hpp"
#include "transports/one_sided.hpp"
#include "transports/verbs/device/ports.hpp"

namespace ferry::detail::verbs {

class MemoryRegion;

/// An open device with its protection domain. Whatever was made in it keeps it. Any thread.
class Domain : public std::enable_shared_from_this<Domain> {
 public:
  static Result<std::shared_ptr<Domain>> open(const std::string& name, const Settings& settings);

  /// `access` has `ibv_access_flags`. The result does not keep the storage.
  Result<std::unique_ptr<MemoryRegion>> enroll(const Slice& memory, unsigned access);

  [[nodiscard]] std::string name() const { return ::ibv_get_device_name(device->device); }

  DeviceHandle device;
  ibv_device_attr limits{};
  Owned<ibv_pd, ibv_dealloc_pd> protection;
  bool has_windows = false;  ///< Of type 2, which a queue pair binds.
};

class MemoryRegion final : public MemoryRegistration {
 public:
  MemoryRegion(std::shared_ptr<Domain> domain, ibv_mr& region, std::span<std::byte> bytes,
               unsigned access) noexcept
      : domain_(std::move(domain)), region_(&region), bytes_(bytes), access_(access) {}

  [[nodiscard]] ibv_mr* get() const noexcept { return region_.get(); }
  [[nodiscard]] std::uint32_t local_key() const noexcept { return region_->lkey; }
  [[nodiscard]] RemoteKey remote_key() const noexcept {
    return remote_key_for(bytes_, region_->rkey, access_);
  }
  [[nodiscard]] unsigned access() const noexcept { return access_; }
  [[nodiscard]] bool covers(std::span<const std::byte> memory) const noexcept {
    return std::less_equal<const void*>()(bytes_.data(), memory.data()) &&
           std::less_equal<const void*>()(std::to_address(memory.end()),
                                          std::to_address(bytes_.end()));
  }

  static RemoteKey remote_key_for(std::span<std::byte> bytes, std::uint32_t key,
                                  unsigned access) noexcept {
    return {std::bit_cast<std::uintptr_t>(bytes.data()), key,
            (access & IBV_ACCESS_REMOTE_ATOMIC) != 0 ? 1U : 0U};
  }

 private:
  std::shared_ptr<Domain> domain_;
  Owned<ibv_mr, ibv_dereg_mr> region_;
  std::span<std::byte> bytes_;
  unsigned access_;
};

/// Registered memory of Ferry's own.
struct OwnMemory {
  static Result<OwnMemory> allocate(Domain& domain, std::size_t size, unsigned more_access = 0);

  Buffer buffer;
  std::unique_ptr<MemoryRegion> region;
};

}  // namespace ferry::detail::verbs
