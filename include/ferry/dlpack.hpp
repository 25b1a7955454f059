#pragma once

#include <dlpack/dlpack.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <string>
#include <utility>

#include "ferry/tensor.hpp"
#include "ferry/try.hpp"

// Exchanges tensors with other libraries through DLPack. Only programs that include this header
// need DLPack, in any version from 0.6 on.

namespace ferry {
namespace detail {

/// `kDLBool`, which DLPack 0.6 lacks.
inline constexpr std::uint8_t dlpack_bool = 6;

/// With the element's size, this identifies its type.
constexpr std::uint8_t dlpack_code_of(ElementType type) noexcept {
  using enum ElementType;
  switch (type) {
    case boolean: return dlpack_bool;
    case int8:
    case int16:
    case int32:
    case int64: return kDLInt;
    case uint8:
    case uint16:
    case uint32:
    case uint64: return kDLUInt;
    case float16:
    case float32:
    case float64: return kDLFloat;
    case bfloat16: return kDLBfloat;
    case complex64:
    case complex128: return kDLComplex;
  }
  return kDLOpaqueHandle;
}

inline Result<ElementType> element_type_from(DLDataType dtype) {
  if (dtype.lanes != 1) {
    return Error(Errc::unsupported,
                 "the tensor's elements have " + std::to_string(dtype.lanes) + " lanes, not 1");
  }
  for (std::uint8_t number = 1; size_of(ElementType{number}) > 0; ++number) {
    const ElementType type{number};
    if (dlpack_code_of(type) == dtype.code && size_of(type) * 8 == dtype.bits) return type;
  }
  return Error(Errc::unsupported, "no element type has DLPack's type code " +
                                      std::to_string(dtype.code) + " and " +
                                      std::to_string(dtype.bits) + " bits");
}

/// `kDLCUDAManaged`.
inline constexpr std::int32_t dlpack_managed = 13;

inline Result<bool> is_on_gpu(const DLDevice& device) {
  // A producer with a newer header may use a number that is out of range for this one's enum.
  const auto type = std::bit_cast<std::int32_t>(device.device_type);
  if (type == kDLCPU || type == kDLCUDAHost || type == kDLROCMHost) return false;
  if (type == kDLCUDA || type == dlpack_managed) return true;
  return Error(Errc::unsupported,
               "the tensor is neither in host nor in CUDA memory, but on DLPack's device type " +
                   std::to_string(type));
}

/// What an exported `DLManagedTensor` points into.
struct DlpackExport : Immovable {
  explicit DlpackExport(Tensor exported) : tensor(std::move(exported)) {
    std::int64_t stride = 1;
    for (std::size_t axis = tensor.shape().size(); axis-- > 0;) {
      shape[axis] = tensor.shape()[axis];
      strides[axis] = stride;
      stride *= std::max<std::int64_t>(shape[axis], 1);
    }
    DLTensor& described = managed.dl_tensor;
    described.data = tensor.buffer().empty() ? nullptr : tensor.data();
    described.device = {tensor.device() == Device() ? kDLCPU : kDLCUDA, tensor.device().index()};
    described.ndim = static_cast<int>(tensor.shape().size());
    described.dtype = {dlpack_code_of(tensor.type()),
                       static_cast<std::uint8_t>(size_of(tensor.type()) * 8), 1};
    described.shape = shape.data();
    described.strides = strides.data();  // Recent versions of DLPack forbid null.
    managed.manager_ctx = this;
    managed.deleter = [](DLManagedTensor* self) {
      delete static_cast<DlpackExport*>(self->manager_ctx);
    };
  }

  Tensor tensor;
  std::array<std::int64_t, Tensor::max_rank> shape{};
  std::array<std::int64_t, Tensor::max_rank> strides{};
  DLManagedTensor managed{};
};

}  // namespace detail

/// Hands the tensor over without a copy. Calling the result's deleter, on any thread, frees it.
[[nodiscard]] inline DLManagedTensor* to_dlpack(Tensor tensor) {
  return &(new detail::DlpackExport(std::move(tensor)))->managed;
}

/// Takes over a tensor in host or CUDA memory; on an error, the caller still owns it. Dense,
/// row-major, aligned data is not copied, and the deleter runs on the thread that drops the last
/// part of it. Any other data is packed into a new buffer, and the deleter runs before this
/// returns; on a GPU it is `unsupported`.
inline Result<Tensor> from_dlpack(DLManagedTensor* managed) {
  if (managed == nullptr) return Error(Errc::invalid_argument, "the DLPack tensor is null");
  const DLTensor& source = managed->dl_tensor;
  FERRY_TRY(const bool on_gpu, detail::is_on_gpu(source.device));
  FERRY_TRY(const ElementType type, detail::element_type_from(source.dtype));
  const auto release = [](void* owner) {
    auto* self = static_cast<DLManagedTensor*>(owner);
    if (self->deleter != nullptr) self->deleter(self);
  };
  return detail::import_array(
      {type, source.ndim, source.shape, source.strides, source.data, source.byte_offset, on_gpu},
      release, managed);
}

}  // namespace ferry
