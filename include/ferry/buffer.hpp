#pragma once

#include <array>
#include <bit>
#include <concepts>
#include <cstddef>
#include <cstring>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "ferry/bytes.hpp"
#include "ferry/detail/function.hpp"
#include "ferry/detail/storage.hpp"
#include "ferry/device.hpp"
#include "ferry/result.hpp"
#include "ferry/try.hpp"
#include "ferry/wire_safe.hpp"

// `Buffer`, the memory that is sent and received, and the traits that let it adopt your own types.

namespace ferry {

/// Specialize with `static std::span<std::byte> bytes(Owner&)` to let `Buffer` adopt a type that
/// owns its memory, or with `cuda_bytes` of the same form for `adopt_cuda`. Views must not
/// specialize it: they are for `unsafe::borrow`.
template <class Owner>
struct OwnerTraits;

template <WireSafe T, class Allocator>
struct OwnerTraits<std::vector<T, Allocator>> {
  static std::span<std::byte> bytes(std::vector<T, Allocator>& owner) noexcept {
    return std::as_writable_bytes(std::span(owner));
  }
};

template <>
struct OwnerTraits<std::string> {
  static std::span<std::byte> bytes(std::string& owner) noexcept {
    return std::as_writable_bytes(std::span(owner));
  }
};

template <class Owner>
concept Adoptable = std::move_constructible<Owner> && requires(Owner& owner) {
  { OwnerTraits<Owner>::bytes(owner) } -> std::same_as<std::span<std::byte>>;
};

template <class Owner>
concept CudaAdoptable = std::move_constructible<Owner> && requires(Owner& owner) {
  { OwnerTraits<Owner>::cuda_bytes(owner) } -> std::same_as<std::span<std::byte>>;
};

namespace detail {

template <class Owner>
std::span<std::byte> bytes_of_owner(Owner& owner) {
  if constexpr (Adoptable<Owner>) {
    return OwnerTraits<Owner>::bytes(owner);
  } else {
    return OwnerTraits<Owner>::cuda_bytes(owner);
  }
}

/// Wraps memory that CUDA knows. `own` gives the owner that keeps `bytes` valid. It is called only
/// on success, so that after an error the caller still has that owner.
Result<Slice> adopt_cuda_memory(std::span<std::byte> bytes, const Function<Ref<Storage>()>& own);
void order_after(const Slice& memory, CudaStream stream);
Error no_host_view(const Slice& memory);
/// `truncated` or `too_short`, naming both lengths.
Error wrong_size(std::size_t actual, std::size_t expected);

Result<void> check_elements(const Slice& memory, std::size_t size, std::size_t alignment);
}  // namespace detail

/// Memory with one owner. It may outlive its context and be dropped on any thread. Moving it leaves
/// the bytes where they are, and the source empty.
class Buffer {
 public:
  Buffer() = default;
  Buffer(Buffer&&) noexcept = default;
  Buffer& operator=(Buffer&&) noexcept = default;
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;

  /// `size` zero bytes, or `out_of_memory`.
  static Result<Buffer> allocate(std::size_t size);

  /// Memory of `device`, or pinned or managed memory for it. If `device` is the CPU, pinned and
  /// managed memory belong to the first GPU. Every kind but `host` comes from a pool, and its
  /// contents are unspecified.
  static Result<Buffer> allocate(std::size_t size, Device device, MemoryKind kind);
  static Result<Buffer> allocate(std::size_t size, Device device) {
    return allocate(size, device, device.kind());
  }

  /// These abort if memory runs out.
  static Buffer copy_of(std::span<const std::byte> bytes);
  static Buffer copy_of(std::string_view text);

  /// Takes over `owner` without copying its bytes. Pass it with `std::move`.
  template <Adoptable Owner>
    requires(!std::is_reference_v<Owner>)
  static Buffer adopt(Owner&& owner) {
    auto* storage = new detail::OwnerStorage<Owner>(std::forward<Owner>(owner));
    return Buffer(
        {detail::Ref<detail::Storage>::adopt(storage), OwnerTraits<Owner>::bytes(storage->owner)});
  }

  /// The same for device, pinned or managed memory, which must stay where it is when `owner` moves.
  /// On an error the caller still has it. It is destroyed on a thread of Ferry's, once no copy or
  /// peer uses it, because freeing can wait for the GPU.
  template <CudaAdoptable Owner>
    requires(!std::is_reference_v<Owner>)
  static Result<Buffer> adopt_cuda(Owner&& owner) {
    const auto own = [&owner] {
      return detail::Ref<detail::Storage>::adopt(
          new detail::OwnerStorage<Owner>(std::forward<Owner>(owner)));
    };
    FERRY_TRY(detail::Slice memory,
              detail::adopt_cuda_memory(OwnerTraits<Owner>::cuda_bytes(owner), own));
    return Buffer(std::move(memory));
  }

  /// Gives back what was adopted, and leaves the buffer empty. If it holds another type, or only a
  /// part of the owner, that is `invalid_argument` and nothing changes.
  template <class Owner>
    requires Adoptable<Owner> || CudaAdoptable<Owner>
  Result<Owner> release() {
    detail::Storage* origin = state_.storage ? state_.storage->origin() : nullptr;
    if (state_.storage && origin == nullptr)
      return Error(Errc::refused, "a peer may still have the buffer mapped; drop it instead");
    auto* storage = dynamic_cast<detail::OwnerStorage<Owner>*>(origin);
    if (storage == nullptr) {
      return Error(Errc::invalid_argument, "the buffer did not adopt an owner of that type");
    }
    if (!state_.storage->unique() || detail::bytes_of_owner(storage->owner).size() != size()) {
      return Error(Errc::invalid_argument, "the buffer was split, and holds part of its owner");
    }
    const detail::Slice emptied = std::move(state_);
    return std::move(storage->owner);
  }

  [[nodiscard]] std::size_t size() const noexcept { return state_.bytes.size(); }
  [[nodiscard]] bool empty() const noexcept { return state_.bytes.empty(); }

  [[nodiscard]] Device device() const noexcept { return state_.device(); }
  [[nodiscard]] MemoryKind kind() const noexcept { return state_.kind(); }

  /// The address, in whichever kind of memory.
  [[nodiscard]] void* data() & noexcept { return state_.bytes.data(); }
  [[nodiscard]] const void* data() const& noexcept { return state_.bytes.data(); }
  void data() const&& = delete;

  /// Makes Ferry wait for the work now queued in `stream` before it reads, writes or frees this
  /// memory. It does nothing for `host` memory.
  [[nodiscard]] Buffer after(CudaStream stream) && {
    detail::order_after(state_, stream);
    return std::move(*this);
  }

  /// A deep copy on `target`. It blocks if a GPU is involved; `Worker::copy` does not.
  [[nodiscard]] Result<Buffer> copy_to(Device target) const;

  /// Views are valid only while this object owns the memory, so they do not compile on a temporary.
  /// Asking for a view of `device` memory aborts.
  [[nodiscard]] std::span<std::byte> bytes() & noexcept { return state_.host_view(); }
  [[nodiscard]] std::span<const std::byte> bytes() const& noexcept { return state_.host_view(); }
  [[nodiscard]] std::string_view text() const& noexcept { return state_.text(); }
  void bytes() const&& = delete;
  void text() const&& = delete;

  /// A copy of the contents as a `T`, which must have the same size.
  template <WireSafe T>
  [[nodiscard]] Result<T> as() const {
    if (size() != sizeof(T)) return detail::wrong_size(size(), sizeof(T));
    if (kind() == MemoryKind::device) return detail::no_host_view(state_);
    std::array<std::byte, sizeof(T)> raw;
    std::memcpy(raw.data(), state_.bytes.data(), sizeof(T));
    return std::bit_cast<T>(raw);
  }

  /// The contents as `T`s. It is `wrong_type` unless the size is a multiple of `sizeof(T)` and the
  /// memory is aligned for `T`.
  template <WireSafe T>
  Result<std::span<T>> view() & {
    FERRY_TRY(detail::check_elements(state_, sizeof(T), alignof(T)));
    return std::span(reinterpret_cast<T*>(state_.bytes.data()), size() / sizeof(T));
  }
  template <WireSafe T>
  Result<std::span<const T>> view() const& {
    FERRY_TRY(detail::check_elements(state_, sizeof(T), alignof(T)));
    return std::span(reinterpret_cast<const T*>(state_.bytes.data()), size() / sizeof(T));
  }
  template <WireSafe T>
  void view() const&& = delete;

  /// Keeps the first `offset` bytes and returns the rest. The two share one allocation.
  Result<Buffer> split(std::size_t offset);

  /// Makes the memory read-only and shareable, without a copy.
  [[nodiscard]] Bytes freeze() && noexcept {
    return detail::Access::make<Bytes>(std::move(state_));
  }

 private:
  friend detail::Access;
  explicit Buffer(detail::Slice slice) noexcept : state_(std::move(slice)) {}

  detail::Slice state_;
};

}  // namespace ferry
