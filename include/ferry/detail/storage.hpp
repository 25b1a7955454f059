#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string_view>
#include <utility>

#include "ferry/detail/list.hpp"
#include "ferry/detail/panic.hpp"
#include "ferry/detail/pool.hpp"
#include "ferry/detail/ref.hpp"
#include "ferry/device.hpp"

// What is inside `Buffer` and `Bytes`: a reference-counted allocation, and a range of it.

namespace ferry::detail {

/// One allocation, shared by the buffers that were cut from it.
class Storage : Immovable {
 public:
  void retain() noexcept { references_.add(); }
  void release() noexcept {
    if (!references_.drop()) return;
    if ((flags() & has_dependents) != 0) [[unlikely]] {
      drop_dependents();
    }
    destroy();
  }
  [[nodiscard]] bool unique() const noexcept { return references_.unique(); }

  [[nodiscard]] MemoryKind kind() const noexcept { return kind_; }
  /// Whether Ferry must read and write it through the GPU driver, and not with `memcpy`.
  [[nodiscard]] bool via_gpu() const noexcept { return (flags() & needs_gpu) != 0; }

  /// The memory that this storage is a use of, which may be a pool's and outlive it.
  struct Backing {
    const void* anchor;           ///< Names that memory until it is freed.
    std::span<std::byte> extent;  ///< All of it, if Ferry has allocated it. Otherwise empty.
  };
  [[nodiscard]] virtual Backing backing() const noexcept { return {this, {}}; }

  /// A dependent is an object that is released just before the backing is, such as its registration
  /// with an RDMA device. Each key has at most one. Any thread.
  void set_dependent(const void* key, std::shared_ptr<void> dependent);

  /// The storage that holds the owner given to `Buffer::adopt`. Null while a peer may have the
  /// memory mapped.
  virtual Storage* origin() noexcept { return this; }

  /// Whether it is host memory from `unsafe::borrow`, which its lender is waiting to get back.
  [[nodiscard]] virtual bool is_borrowed() const noexcept { return false; }

 protected:
  Storage() = default;
  explicit Storage(MemoryKind kind) noexcept
      : kind_(kind), flags_(kind != MemoryKind::pinned ? needs_gpu : 0) {}
  virtual ~Storage() = default;
  void require_gpu_copies() noexcept { flags_ |= needs_gpu; }

 private:
  static constexpr std::uint8_t needs_gpu = 1;
  static constexpr std::uint8_t has_dependents = 2;

  [[nodiscard]] std::uint8_t flags() const noexcept {
    return flags_.load(std::memory_order_relaxed);
  }
  void drop_dependents() noexcept;
  virtual void destroy() noexcept { delete this; }

  RefCount references_;
  MemoryKind kind_ = MemoryKind::host;
  std::atomic<std::uint8_t> flags_{0};
};

/// Storage that holds an object adopted from the application, such as a vector.
template <class Owner>
struct OwnerStorage final : Storage, Pooled {
  explicit OwnerStorage(Owner&& adopted) : owner(std::move(adopted)) {}
  Owner owner;
};

/// A range of some storage. Empty after a move.
struct Slice {
  Slice() = default;
  Slice(Ref<Storage> owner, std::span<std::byte> range) noexcept
      : storage(std::move(owner)), bytes(range) {}
  Slice(const Slice&) = default;
  Slice(Slice&& other) noexcept
      : storage(std::move(other.storage)), bytes(std::exchange(other.bytes, {})) {}
  [[gnu::always_inline]] Slice& operator=(Slice other) noexcept {
    storage = std::move(other.storage);
    bytes = other.bytes;
    return *this;
  }

  [[nodiscard]] MemoryKind kind() const noexcept {
    return storage ? storage->kind() : MemoryKind::host;
  }
  [[nodiscard]] bool via_gpu() const noexcept { return storage && storage->via_gpu(); }
  [[nodiscard]] Device device() const noexcept;

  [[nodiscard]] std::span<std::byte> host_view() const noexcept {
    if (kind() == MemoryKind::device && !bytes.empty()) [[unlikely]] {
      panic("device memory has no host view", "use copy_to, or data() for a kernel");
    }
    return bytes;
  }

  [[nodiscard]] Slice part(std::size_t offset, std::size_t size) const noexcept {
    return {storage, bytes.subspan(offset, size)};
  }

  [[nodiscard]] std::string_view text() const noexcept {
    return {reinterpret_cast<const char*>(host_view().data()), bytes.size()};
  }

  Ref<Storage> storage;
  std::span<std::byte> bytes;
};

/// Gives the library access to the private constructor and the private state of each public class.
struct Access {
  template <class Handle, class... Args>
  static Handle make(Args&&... args) {
    return Handle(std::forward<Args>(args)...);
  }

  template <class Handle>
  static auto& state(Handle& handle) noexcept {
    return handle.state_;
  }
};

}  // namespace ferry::detail
