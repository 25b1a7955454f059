#pragma once

#include <dlpack/dlpack.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>

#include "ferry/tensor.hpp"
#include "ferry/try.hpp"

// Exchanges tensors with other libraries through DLPack. Only programs that include this header
// need DLPack, in any version from 0.6 on. The versioned calls need version 1.

struct DLManagedTensorVersioned;  // NOLINT(readability-identifier-naming): DLPack names it.

namespace ferry {
namespace detail {

// Constants that DLPack 0.6 lacks.
inline constexpr std::uint8_t dlpack_bool = 6;
inline constexpr std::uint8_t dlpack_float8_e4m3fn = 10;
inline constexpr std::uint8_t dlpack_float8_e5m2 = 12;
inline constexpr std::uint64_t dlpack_read_only = 1;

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
    case float8_e4m3fn: return dlpack_float8_e4m3fn;
    case float8_e5m2: return dlpack_float8_e5m2;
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

/// What an exported tensor points into.
template <class Managed>
struct DlpackExport : Immovable {
  DlpackExport(Tensor exported, std::optional<CudaStream> its_stream)
      : tensor(std::move(exported)), stream(its_stream.value_or(nullptr)) {
    order_before(Access::state(tensor.buffer()), its_stream);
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
    managed.deleter = [](Managed* self) { delete static_cast<DlpackExport*>(self->manager_ctx); };
  }

  // A framework calls the deleter while its kernels on the tensor are still queued.
  ~DlpackExport() {
    if (tensor.device() != Device()) order_after(Access::state(tensor.buffer()), stream);
  }

  Tensor tensor;
  CudaStream stream;
  std::array<std::int64_t, Tensor::max_rank> shape{};
  std::array<std::int64_t, Tensor::max_rank> strides{};
  Managed managed{};
};

template <class Managed>
Result<Tensor> import_dlpack(Managed& managed, bool is_read_only, CudaStream stream) {
  const DLTensor& source = managed.dl_tensor;
  FERRY_TRY(const bool on_gpu, is_on_gpu(source.device));
  FERRY_TRY(const ElementType type, element_type_from(source.dtype));
  const bool is_pinned = std::bit_cast<std::int32_t>(source.device.device_type) == kDLCUDAHost;
  const auto release = [](void* owner) {
    auto* self = static_cast<Managed*>(owner);
    if (self->deleter != nullptr) self->deleter(self);
  };
  return import_array({type, source.ndim, source.shape, source.strides, source.data,
                       source.byte_offset, on_gpu, is_pinned, is_read_only, stream},
                      release, &managed);
}

}  // namespace detail

/// Hands the tensor over without a copy. Calling the result's deleter, on any thread, frees it.
///
/// For a tensor on a GPU, `stream` is the consumer's. It waits for the work that the tensor is
/// behind, and the memory is reused only after the work that it has when the deleter is called, so
/// it must exist until then. Without one, the default stream waits, and the memory is reused only
/// after all work on the GPU, which is slow.
[[nodiscard]] inline DLManagedTensor* to_dlpack(Tensor tensor, std::optional<CudaStream> stream) {
  return &(new detail::DlpackExport<DLManagedTensor>(std::move(tensor), stream))->managed;
}
[[nodiscard]] inline DLManagedTensor* to_dlpack(Tensor tensor) {
  return to_dlpack(std::move(tensor), std::nullopt);
}

/// The same, as a `DLManagedTensorVersioned` of version 1.1.
template <class Managed = DLManagedTensorVersioned>
[[nodiscard]] Managed* to_dlpack_versioned(Tensor tensor, std::optional<CudaStream> stream = {}) {
  Managed& managed = (new detail::DlpackExport<Managed>(std::move(tensor), stream))->managed;
  managed.version = {1, 1};
  return &managed;
}

/// Takes over a tensor in host or CUDA memory; on an error, the caller still owns it. Dense,
/// row-major, aligned data is not copied, and the deleter runs on the thread that drops the last
/// part of it. Any other data is packed into a new buffer, and the deleter runs before this
/// returns; on a GPU it is `unsupported`.
inline Result<Tensor> from_dlpack(DLManagedTensor* managed) {
  if (managed == nullptr) return Error(Errc::invalid_argument, "the DLPack tensor is null");
  return detail::import_dlpack(*managed, false, nullptr);
}

/// The same for a `DLManagedTensorVersioned`. A `Tensor` can be written, so one that is read-only
/// is copied. On a GPU that happens in `stream`, and the result is behind it.
template <std::same_as<DLManagedTensorVersioned> Managed>
Result<Tensor> from_dlpack(Managed* managed, CudaStream stream = nullptr) {
  if (managed == nullptr) return Error(Errc::invalid_argument, "the DLPack tensor is null");
  if (managed->version.major != 1) {
    return Error(Errc::unsupported, "the tensor is of DLPack's version " +
                                        std::to_string(managed->version.major) + ", not 1");
  }
  return detail::import_dlpack(*managed, (managed->flags & detail::dlpack_read_only) != 0, stream);
}

}  // namespace ferry
