#include "actors/endpoint/messages/parcel_receive.hpp"
#include "actors/endpoint/messages/send_operation.hpp"
#include "actors/endpoint/messages/tensor_form.hpp"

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

  [[nodiscard]] DeviceAllocators allocators(const WorkerState& worker) const {
    if (!device) return {nullptr, worker.allocators().for_gpu};
    const auto& registered = worker.allocators().for_gpu;
    const auto own = registered && registered->device == *device ? registered : fallback;
    return {own, own};
  }

  std::optional<ElementType> type;
  std::optional<Device> device;
  std::shared_ptr<DeviceAllocator> fallback =
      device && *device != Device() ? DeviceAllocator::of(*device, default_allocator) : nullptr;
};

}  // namespace

Future<void, SendError<Tensor>> Endpoint::send_tensor(Tag name, Tensor tensor) const {
  const std::string header = form_of(tensor);
  Contents contents(name, Access::state(tensor.buffer()), ByteSpan(header).get());
  contents.layout = Layout::tensor;
  return send_owned(live(state_, "Endpoint"), contents, std::move(tensor));
}

Future<Tensor> Endpoint::recv_tensor(Tag name, std::optional<ElementType> type,
                                     std::optional<Device> device) const {
  return receive_parcel(Wanted::from(live(state_, "Endpoint"), name),
                        TensorCodec{{}, type, device});
}

Future<From<Tensor>> Worker::recv_tensor(Tag name, std::optional<ElementType> type,
                                         std::optional<Device> device) const {
  return receive_parcel(Wanted::from_any(live(state_, "Worker"), name),
                        WithSender<TensorCodec>{{{}, type, device}});
}

}  // namespace ferry
