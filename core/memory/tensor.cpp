#include "ferry/tensor.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <limits>
#include <ostream>

#include "core/diagnostics/error.hpp"
#include "core/gpu/storage.hpp"
#include "core/memory/buffer.hpp"
#include "ferry/unsafe.hpp"

namespace ferry {
namespace {

using detail::make_error;

bool is_aligned(const void* pointer, ElementType type) noexcept {
  return reinterpret_cast<std::uintptr_t>(pointer) % detail::alignment_of(type) == 0;
}

}  // namespace

std::string_view to_string(ElementType type) noexcept {
  switch (type) {
    case ElementType::boolean: return "bool";
    case ElementType::int8: return "int8";
    case ElementType::int16: return "int16";
    case ElementType::int32: return "int32";
    case ElementType::int64: return "int64";
    case ElementType::uint8: return "uint8";
    case ElementType::uint16: return "uint16";
    case ElementType::uint32: return "uint32";
    case ElementType::uint64: return "uint64";
    case ElementType::float16: return "float16";
    case ElementType::bfloat16: return "bfloat16";
    case ElementType::float32: return "float32";
    case ElementType::float64: return "float64";
    case ElementType::complex64: return "complex64";
    case ElementType::complex128: return "complex128";
    case ElementType::float8_e4m3fn: return "float8_e4m3fn";
    case ElementType::float8_e5m2: return "float8_e5m2";
  }
  return "unknown";
}

std::ostream& operator<<(std::ostream& out, ElementType type) { return out << to_string(type); }

Result<std::size_t> Tensor::byte_count(ElementType type, const Shape& shape) {
  if (size_of(type) == 0) {
    return make_error(Errc::invalid_argument, "{} is not the number of an element type",
                      static_cast<int>(type));
  }
  if (shape.size() > max_rank) {
    return make_error(Errc::invalid_argument, "a tensor has at most {} dimensions, not {}",
                      max_rank, shape.size());
  }
  // An empty tensor is held to the limit too, so that its strides can be computed.
  auto size = static_cast<std::ptrdiff_t>(size_of(type));
  bool empty = false;
  for (const std::int64_t length : shape) {
    if (length < 0) {
      return make_error(Errc::invalid_argument, "the shape {} has a negative dimension", shape);
    }
    if (length == 0) {
      empty = true;
    } else if (__builtin_mul_overflow(size, length, &size)) {
      return make_error(Errc::invalid_argument, "the shape {} is too large for a tensor of {}",
                        shape, to_string(type));
    }
  }
  return empty ? 0 : static_cast<std::size_t>(size);
}

Result<Tensor> Tensor::allocate(ElementType type, Shape shape) {
  FERRY_TRY(const std::size_t size, byte_count(type, shape));
  FERRY_TRY(Buffer zeros, Buffer::allocate(size));
  return Tensor(type, std::move(shape), std::move(zeros));
}

Result<Tensor> Tensor::wrap(ElementType type, Shape shape, Buffer&& data) {
  FERRY_TRY(check_fit(type, shape, detail::Access::state(data).bytes));
  return Tensor(type, std::move(shape), std::move(data));
}

const Shape& Tensor::shape() const& noexcept {
  // A moved-from tensor has an empty shape, which would mean a scalar with one element.
  static const Shape no_elements{0};
  return shape_.empty() && data_.empty() ? no_elements : shape_;
}

Result<Tensor> Tensor::copy_to(Device target) const {
  FERRY_TRY(Buffer copy, data_.copy_to(target));
  return Tensor(type_, shape(), std::move(copy));
}

Result<void> Tensor::check_fit(ElementType type, const Shape& shape,
                               std::span<const std::byte> bytes) {
  FERRY_TRY(const std::size_t size, byte_count(type, shape));
  if (bytes.size() != size) {
    return make_error(Errc::invalid_argument,
                      "a tensor of {} with the shape {} has {} bytes, but the data has {}",
                      to_string(type), shape, size, bytes.size());
  }
  if (size > 0 && !is_aligned(bytes.data(), type)) {
    return make_error(Errc::invalid_argument, "the data is not aligned to the {} bytes of {}",
                      detail::alignment_of(type), to_string(type));
  }
  return {};
}

Result<void> Tensor::check_holds(ElementType wanted) const {
  if (wanted != type_) {
    return make_error(Errc::wrong_type, "the tensor holds {}, not {}", to_string(type_),
                      to_string(wanted));
  }
  if (data_.kind() == MemoryKind::device) return detail::no_host_view(detail::Access::state(data_));
  if (type_ != ElementType::boolean) return {};
  const auto all = bytes();
  const auto odd = std::ranges::find_if(all, [](std::byte value) { return value > std::byte{1}; });
  if (odd == all.end()) return {};
  return make_error(Errc::wrong_type, "element {} of the tensor is {}, which is not a bool",
                    odd - all.begin(), static_cast<int>(*odd));
}

namespace detail {
namespace {

/// Where the elements of an array lie: in runs of adjacent bytes, along some axes.
struct Runs {
  struct Axis {
    std::int64_t length;
    std::ptrdiff_t step;  ///< In bytes.
  };
  std::size_t run_size;
  std::vector<Axis> axes;  ///< Innermost first. A dense array has none.
};

/// `array` has at least one element, and `shape` is its shape, already checked.
Result<Runs> runs_of(const ForeignArray& array, const Shape& shape, std::size_t size) {
  if (array.strides == nullptr) return Runs{size, {}};
  const std::size_t element_size = size_of(array.type);
  Runs runs{element_size, {}};
  std::ptrdiff_t extent = 0;
  for (std::size_t axis = shape.size(); axis-- > 0;) {
    const std::int64_t length = shape[axis];
    if (length == 1) continue;
    std::ptrdiff_t step = 0;
    std::ptrdiff_t reach = 0;
    if (__builtin_mul_overflow(array.strides[axis], element_size, &step) ||
        __builtin_mul_overflow(step, step < 0 ? 1 - length : length - 1, &reach) ||
        __builtin_add_overflow(extent, reach, &extent)) {
      return make_error(Errc::invalid_argument, "the stride {} of dimension {} is too large",
                        array.strides[axis], axis);
    }
    if (runs.axes.empty() && std::cmp_equal(step, runs.run_size)) {
      runs.run_size *= static_cast<std::size_t>(length);
    } else {
      runs.axes.push_back({length, step});
    }
  }
  return runs;
}

/// Copies the runs along `axes` to `target`, and returns the end of what it wrote.
std::byte* copy_runs(std::byte* target, const std::byte* source, std::size_t run_size,
                     std::span<const Runs::Axis> axes) {
  if (axes.empty()) {
    copy_bytes(target, {source, run_size});
    return target + run_size;
  }
  const auto [length, step] = axes.back();
  for (std::int64_t index = 0; index < length; ++index) {
    target = copy_runs(target, source + index * step, run_size, axes.first(axes.size() - 1));
  }
  return target;
}

Result<Shape> shape_of(const ForeignArray& array) {
  if (array.rank < 0 || std::cmp_greater(array.rank, Tensor::max_rank)) {
    return make_error(Errc::invalid_argument, "a tensor has 0 to {} dimensions, not {}",
                      Tensor::max_rank, array.rank);
  }
  if (array.rank > 0 && array.shape == nullptr) {
    return Error(Errc::invalid_argument, "the tensor's shape pointer is null");
  }
  return Shape(array.shape, array.shape + array.rank);
}

Result<std::byte*> first_element_of(const ForeignArray& array) {
  if (array.data == nullptr) {
    return Error(Errc::invalid_argument, "the tensor's data pointer is null");
  }
  if (std::cmp_greater(array.byte_offset, std::numeric_limits<std::ptrdiff_t>::max())) {
    return make_error(Errc::invalid_argument, "the byte offset {} is too large", array.byte_offset);
  }
  return static_cast<std::byte*>(array.data) + array.byte_offset;
}

}  // namespace

Result<Tensor> import_array(const ForeignArray& array, void (*release)(void*), void* owner) {
  FERRY_TRY(Shape shape, shape_of(array));
  FERRY_TRY(const std::size_t size, Tensor::byte_count(array.type, shape));
  const auto give_back = [release, owner] { release(owner); };
  Buffer data;
  if (size == 0) {
    give_back();
  } else {
    FERRY_TRY(std::byte* const first, first_element_of(array));
    FERRY_TRY(const Runs runs, runs_of(array, shape, size));
    const bool as_it_is = runs.axes.empty() && is_aligned(first, array.type);
    if (array.on_gpu) {
      if (!as_it_is)
        return Error(Errc::unsupported, "a tensor on a GPU must be dense, row-major and aligned");
      FERRY_TRY(data, array.is_read_only
                          ? gpu::copy_in_stream({first, size}, array.stream, give_back)
                          : unsafe::borrow_cuda(first, size, give_back));
    } else if (as_it_is && !array.is_read_only) {
      // Memory that CUDA does not know after all has no stream to wait for.
      auto pinned = array.may_be_pinned ? unsafe::borrow_cuda(first, size, give_back)
                                        : Result<Buffer>(unsafe::borrow(first, size, give_back));
      data = pinned ? std::move(*pinned) : unsafe::borrow(first, size, give_back);
    } else {
      FERRY_TRY(data, allocate_for_overwrite(size));
      copy_runs(data.bytes().data(), first, runs.run_size, runs.axes);
      give_back();
    }
  }
  // This cannot fail, which matters because the array's owner has been taken over already.
  return Tensor::wrap(array.type, std::move(shape), std::move(data));
}

}  // namespace detail
}  // namespace ferry
