// Tensors as messages. The header is `TensorFields` and then each dimension, as 64 bits.

#include "actors/parcel_receive.hpp"
#include "actors/send_operation.hpp"

namespace ferry {
namespace {

using namespace detail;

struct TensorFields {
  ElementType type;
  MemoryKind memory;  ///< With `device`: where the sender had it.
  std::uint16_t device;
  std::uint32_t rank;
};

struct TensorCodec : Codec {
  using Value = Tensor;

  [[nodiscard]] std::optional<Error> objection(const Label* label) const {
    if (label == nullptr || label->layout != Layout::tensor)
      return Error(Errc::wrong_type, "the message is no tensor");
    Part header = label->header.bytes();
    TensorFields fields{};
    if (!type || !take_fields(header, fields) || fields.type == *type) return std::nullopt;
    return make_error(Errc::wrong_type, "the tensor holds {}, not {}", to_string(fields.type),
                      to_string(*type));
  }

  static Result<Tensor> unpack(Parcel& parcel, EndpointState& /*sender*/) {
    Part header = parcel.label->header.bytes();
    TensorFields fields{};
    if (!take_fields(header, fields) || header.size() != fields.rank * sizeof(std::int64_t)) {
      return Error(Errc::protocol_error, "the tensor's shape is malformed");
    }
    ferry::Shape shape(fields.rank);
    copy_bytes(reinterpret_cast<std::byte*>(shape.data()), header);
    auto tensor = Tensor::wrap(fields.type, std::move(shape), std::move(parcel.data));
    if (!tensor) return Error(Errc::protocol_error, tensor.error().message());
    return tensor;
  }

  static void repack(Tensor& tensor, Parcel& parcel) noexcept {
    parcel.data = std::move(tensor).into_buffer();
  }

  std::optional<ElementType> type;
};

}  // namespace

Future<void, SendError<Tensor>> Endpoint::send_tensor(Tag name, Tensor tensor) const {
  std::string header = pack(TensorFields{tensor.type(), tensor.device().kind(),
                                         static_cast<std::uint16_t>(tensor.device().index()),
                                         static_cast<std::uint32_t>(tensor.shape().size())});
  for (const std::int64_t length : tensor.shape()) append_field(header, length);
  Contents contents(name, tensor.bytes(), ByteSpan(header).get());
  contents.layout = Layout::tensor;
  return send_owned(live(state_, "Endpoint"), contents, std::move(tensor));
}

Future<Tensor> Endpoint::recv_tensor(Tag name, std::optional<ElementType> type) const {
  return receive_parcel(Wanted::from(live(state_, "Endpoint"), name), TensorCodec{{}, type});
}

Future<From<Tensor>> Worker::recv_tensor(Tag name, std::optional<ElementType> type) const {
  return receive_parcel(Wanted::from_any(live(state_, "Worker"), name),
                        WithSender<TensorCodec>{{{}, type}});
}

}  // namespace ferry
