#pragma once

#include <list>
#include <map>
#include <mutex>

#include "core/gpu/driver.hpp"
#include "core/runtime/loop.hpp"
#include "transports/verbs/device/domain.hpp"

namespace ferry::detail::verbs {

/// One worker's registrations of the application's memory with one device. None of those that it
/// keeps lets a peer in. One lasts until its memory is freed, which for a pooled block is long
/// after its buffer has gone. Calls are for the loop's thread.
class RegistrationCache final : public std::enable_shared_from_this<RegistrationCache>, Timer {
 public:
  using Region = std::shared_ptr<MemoryRegion>;

  RegistrationCache(Loop& loop, std::shared_ptr<Domain> domain) noexcept
      : loop_(loop), domain_(std::move(domain)) {}

  /// A registration with `access` that covers `bytes`, a part of `whole`. `made` counts new ones.
  Result<Region> find(std::span<std::byte> bytes, const Slice& whole, unsigned access,
                      std::uint64_t& made);

  /// A registration of exactly `memory`. Under a `secret`, those who have it at once share it.
  Result<Region> exact(const Slice& memory, unsigned access, const Nonce* secret,
                       std::uint64_t& made);

  /// Call it before the loop goes. Memory that is freed later may still hold this object.
  void clear() noexcept;

 private:
  class Guard;
  using Regions = std::list<Region>;  ///< The one used last is first.

  /// A framework's allocation, whose views come and go. It is known by its buffer id.
  struct Foreign {
    gpu::Allocation allocation;
    Regions regions;
  };

  Result<Region> find_in(Regions& regions, std::span<std::byte> bytes, const Slice& extent,
                         unsigned access, std::uint64_t& made);
  Result<Region> enroll(const Slice& memory, unsigned access);
  bool drop_unused(const Error& failure);
  void expire() noexcept override;

  Loop& loop_;
  std::shared_ptr<Domain> domain_;
  /// A guard erases its entry from any thread, but never while its memory is in use.
  std::recursive_mutex mutex_;
  std::map<const void*, Regions> by_anchor_;
  std::map<std::uint64_t, Foreign> foreign_;
  std::map<Nonce, std::weak_ptr<MemoryRegion>> by_secret_;
  bool has_registered_gpu_ = false;
  std::optional<std::pair<Error, TimePoint>> gpu_failure_;
};

}  // namespace ferry::detail::verbs
