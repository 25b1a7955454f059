#pragma once

#include <string>

#include "core/memory/buffer.hpp"
#include "core/memory/fields.hpp"
#include "ferry/tensor.hpp"
#include "protocol/frames.hpp"

// The header of a tensor message: these fields, followed by the length of each dimension.

namespace ferry::detail {

struct TensorFields {
  ElementType type;
  MemoryKind memory;  ///< With `device`, where the sender had the tensor.
  std::uint16_t device;
  std::uint32_t rank;
};

inline std::string form_of(const Tensor& tensor) {
  std::string form = pack(TensorFields{tensor.type(), tensor.device().kind(),
                                       static_cast<std::uint16_t>(tensor.device().index()),
                                       static_cast<std::uint32_t>(tensor.shape().size())});
  for (const std::int64_t length : tensor.shape()) append_field(form, length);
  return form;
}

/// Builds a tensor from a header and its elements. A failure is `protocol_error`, and does not
/// consume `data`.
inline Result<Tensor> tensor_from(Part form, Buffer&& data) {
  TensorFields fields{};
  if (!take_fields(form, fields) || form.size() != fields.rank * sizeof(std::int64_t))
    return Error(Errc::protocol_error, "the tensor's shape is malformed");
  Shape shape(fields.rank);
  copy_bytes(reinterpret_cast<std::byte*>(shape.data()), form);
  auto tensor = Tensor::wrap(fields.type, std::move(shape), std::move(data));
  if (!tensor) return Error(Errc::protocol_error, tensor.error().message());
  return tensor;
}

}  // namespace ferry::detail
