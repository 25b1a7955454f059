#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <iosfwd>
#include <span>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "ferry/buffer.hpp"
#include "ferry/device.hpp"
#include "ferry/result.hpp"
#include "ferry/try.hpp"
#include "ferry/wire_safe.hpp"

// Tensors: buffers with an element type and a shape. docs/tensors.md is the guide.

namespace ferry {

/// The numbers go on the wire, and never change.
enum class ElementType : std::uint8_t {
  boolean = 1,
  int8 = 2,
  int16 = 3,
  int32 = 4,
  int64 = 5,
  uint8 = 6,
  uint16 = 7,
  uint32 = 8,
  uint64 = 9,
  float16 = 10,
  bfloat16 = 11,
  float32 = 12,
  float64 = 13,
  complex64 = 14,
  complex128 = 15,
  float8_e4m3fn = 16,
  float8_e5m2 = 17,
};

/// The name as it is spelled above, but "bool" for `boolean`; "unknown" for any other number.
std::string_view to_string(ElementType type) noexcept;
std::ostream& operator<<(std::ostream& out, ElementType type);

/// The bytes in one element, or 0 for a number that is no element type.
constexpr std::size_t size_of(ElementType type) noexcept {
  using enum ElementType;
  switch (type) {
    case boolean:
    case int8:
    case uint8:
    case float8_e4m3fn:
    case float8_e5m2: return 1;
    case int16:
    case uint16:
    case float16:
    case bfloat16: return 2;
    case int32:
    case uint32:
    case float32: return 4;
    case int64:
    case uint64:
    case float64:
    case complex64: return 8;
    case complex128: return 16;
  }
  return 0;
}

namespace detail {

constexpr std::size_t alignment_of(ElementType type) noexcept {
  const bool pair = type == ElementType::complex64 || type == ElementType::complex128;
  return pair ? size_of(type) / 2 : size_of(type);
}

}  // namespace detail

/// The element type that a C++ type stands for. C++20 has none for `float16` and `bfloat16`:
/// specialize this for the ones that you use.
template <class T>
inline constexpr ElementType element_type_of = [] {
  using enum ElementType;
  if (std::same_as<T, bool>) return boolean;
  if (std::same_as<T, std::int8_t>) return int8;
  if (std::same_as<T, std::int16_t>) return int16;
  if (std::same_as<T, std::int32_t>) return int32;
  if (std::same_as<T, std::int64_t> || std::same_as<T, long long>) return int64;
  if (std::same_as<T, std::uint8_t>) return uint8;
  if (std::same_as<T, std::uint16_t>) return uint16;
  if (std::same_as<T, std::uint32_t>) return uint32;
  if (std::same_as<T, std::uint64_t> || std::same_as<T, unsigned long long>) return uint64;
  if (std::same_as<T, float>) return float32;
  if (std::same_as<T, double>) return float64;
  if (detail::ComplexOf<T, float>) return complex64;
  if (detail::ComplexOf<T, double>) return complex128;
  return ElementType{};
}();

template <class T>
concept Element = sizeof(T) == size_of(element_type_of<std::remove_const_t<T>>) &&
                  alignof(T) <= detail::alignment_of(element_type_of<std::remove_const_t<T>>);

/// The length of each dimension, outermost first. A scalar has none.
using Shape = std::vector<std::int64_t>;

/// A dense, row-major array with one owner. One that was moved from has the shape {0}.
class Tensor {
 public:
  static constexpr std::size_t max_rank = 32;

  /// No elements, in the shape {0}.
  Tensor() = default;

  /// The bytes in such a tensor. It is `invalid_argument` if the type is unknown, the rank is too
  /// high, a dimension is negative, or those other than 0 would make 2^63 bytes or more.
  static Result<std::size_t> byte_count(ElementType type, const Shape& shape);

  /// A tensor of zeros.
  static Result<Tensor> allocate(ElementType type, Shape shape);

  /// Takes over `data`, which must have exactly the tensor's size and be aligned for its elements.
  /// On an error, the caller still has it.
  static Result<Tensor> wrap(ElementType type, Shape shape, Buffer&& data);

  /// Takes over `elements` without copying them. On an error, the caller still has them.
  template <Element T>
    requires Adoptable<std::vector<T>>
  static Result<Tensor> adopt(Shape shape, std::vector<T>&& elements) {
    FERRY_TRY(check_fit(element_type_of<T>, shape, std::as_bytes(std::span(elements))));
    return Tensor(element_type_of<T>, std::move(shape), Buffer::adopt(std::move(elements)));
  }

  [[nodiscard]] ElementType type() const noexcept { return type_; }
  [[nodiscard]] const Shape& shape() const& noexcept;
  [[nodiscard]] Shape shape() const&& { return shape(); }
  [[nodiscard]] Device device() const noexcept { return data_.device(); }
  /// The elements' memory, for its size, its kind and its address.
  [[nodiscard]] const Buffer& buffer() const& noexcept { return data_; }
  void buffer() const&& = delete;
  [[nodiscard]] void* data() & noexcept { return data_.data(); }

  /// As `Buffer::after`.
  [[nodiscard]] Tensor after(CudaStream stream) && {
    data_ = std::move(data_).after(stream);
    return std::move(*this);
  }

  [[nodiscard]] std::size_t element_count() const noexcept { return data_.size() / size_of(type_); }

  /// Views are valid while this object owns the memory, so a temporary gives none.
  [[nodiscard]] std::span<std::byte> bytes() & noexcept { return data_.bytes(); }
  [[nodiscard]] std::span<const std::byte> bytes() const& noexcept { return data_.bytes(); }
  void bytes() const&& = delete;

  /// The elements, or `wrong_type` if they are not `T`s or are on a GPU. A view of `bool` first
  /// checks that every byte is 0 or 1.
  template <Element T>
  Result<std::span<T>> view() & {
    FERRY_TRY(check_holds(element_type_of<std::remove_const_t<T>>));
    return std::span(reinterpret_cast<T*>(bytes().data()), element_count());
  }
  template <Element T>
  Result<std::span<const T>> view() const& {
    FERRY_TRY(check_holds(element_type_of<std::remove_const_t<T>>));
    return std::span(reinterpret_cast<const T*>(bytes().data()), element_count());
  }
  template <Element T>
  void view() const&& = delete;

  [[nodiscard]] Buffer into_buffer() && noexcept {
    shape_.clear();
    return std::move(data_);
  }

  /// A deep copy, even if `target` is where the tensor already lives. It blocks if a GPU is
  /// involved.
  Result<Tensor> copy_to(Device target) const;

 private:
  Tensor(ElementType type, Shape shape, Buffer data) noexcept
      : type_(type), shape_(std::move(shape)), data_(std::move(data)) {}

  static Result<void> check_fit(ElementType type, const Shape& shape,
                                std::span<const std::byte> bytes);
  Result<void> check_holds(ElementType wanted) const;

  ElementType type_ = ElementType::uint8;
  Shape shape_;
  Buffer data_;
};

namespace detail {

/// Another library's array, as that library describes it.
struct ForeignArray {
  ElementType type;
  int rank;
  const std::int64_t* shape;
  const std::int64_t* strides;  ///< In elements; null for dense and row-major.
  void* data;
  std::uint64_t byte_offset;
  bool on_gpu = false;  ///< Then it must be dense, row-major and aligned.
  bool may_be_pinned = false;
  bool is_read_only = false;    ///< Then it is copied.
  CudaStream stream = nullptr;  ///< For that copy, on a GPU.
};

/// Shares the array's memory if a tensor can, and otherwise packs it into a new buffer. On success
/// only, `release(owner)` runs once, when that memory is no longer needed.
Result<Tensor> import_array(const ForeignArray& array, void (*release)(void*), void* owner);

/// Makes `stream` wait for the work that `memory` is behind. Without a stream it is the default
/// one, and the memory is reused only after all the work of its context.
void order_before(const Slice& memory, std::optional<CudaStream> stream);

}  // namespace detail
}  // namespace ferry
