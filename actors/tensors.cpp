#include "actors/parcel_receive.hpp"
#include "actors/send_operation.hpp"
#include "actors/tensor_form.hpp"

namespace ferry {
namespace {

using namespace detail;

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
    return tensor_from(parcel.label->header.bytes(), std::move(parcel.data));
  }

  static void repack(Tensor& tensor, Parcel& parcel) noexcept {
    parcel.data = std::move(tensor).into_buffer();
  }

  std::optional<ElementType> type;
};

}  // namespace

Future<void, SendError<Tensor>> Endpoint::send_tensor(Tag name, Tensor tensor) const {
  const std::string header = form_of(tensor);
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
