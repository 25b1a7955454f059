#pragma once

#include <cstddef>
#include <span>
#include <string_view>
#include <utility>

#include "ferry/detail/list.hpp"
#include "ferry/detail/pool.hpp"
#include "ferry/detail/ref.hpp"

namespace ferry::detail {

/// One allocation, shared by the buffers that were cut from it.
class Storage : Immovable {
 public:
  void retain() noexcept { references_.add(); }
  void release() noexcept {
    if (references_.drop()) destroy();
  }
  [[nodiscard]] bool unique() const noexcept { return references_.unique(); }

 protected:
  virtual ~Storage() = default;

 private:
  virtual void destroy() noexcept { delete this; }

  RefCount references_;
};

/// Storage that is an object of the application's.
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
  Slice& operator=(Slice other) noexcept {
    storage = std::move(other.storage);
    bytes = other.bytes;
    return *this;
  }

  [[nodiscard]] std::string_view text() const noexcept {
    return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
  }

  Ref<Storage> storage;
  std::span<std::byte> bytes;
};

/// Lets the library build and open handles without making that part of their interface.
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
