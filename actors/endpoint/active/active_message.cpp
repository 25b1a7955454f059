// Sending and receiving active messages.

#include "actors/endpoint/active/call.hpp"
#include "actors/endpoint/active/header.hpp"
#include "actors/endpoint/active/receiving.hpp"
#include "actors/endpoint/active/routing.hpp"
#include "actors/endpoint/messages/parcel_receive.hpp"
#include "actors/endpoint/messages/send_operation.hpp"

namespace ferry {
namespace {

using namespace detail;

Buffer take_header(Parcel& parcel) noexcept {
  return parcel.label ? std::move(parcel.label->header) : Buffer();
}

struct MessageCodec : Codec {
  using Value = ActiveMessage;

  [[nodiscard]] DeviceAllocators allocators(const WorkerState& worker) const {
    const auto for_host = uses_host_allocator ? worker.allocators().for_host : nullptr;
    return {for_host, worker.allocators().for_gpu ? worker.allocators().for_gpu : for_host};
  }

  Result<ActiveMessage> unpack(Parcel& parcel, EndpointState& sender) {
    return Access::make<ActiveMessage>(Spaces::into(Space::tags, parcel.envelope.tag),
                                       take_header(parcel), std::move(parcel.data), sender.handle(),
                                       std::move(call));
  }

  static void repack(ActiveMessage& message, Parcel& parcel) noexcept {
    parcel.data = std::move(message.data);
    if (parcel.label) parcel.label->header = std::move(message.header);
  }

  std::shared_ptr<Call> call;
  bool uses_host_allocator = true;
};

struct IntoCodec : MessageCodec {
  static constexpr Receive::Form form = Receive::Form::into;
  static DeviceAllocators allocators(const WorkerState& /*worker*/) { return {}; }
};

struct ProbeCodec : Codec {
  using Value = ActiveProbe;
  static constexpr Receive::Form form = Receive::Form::probe;

  static Result<ActiveProbe> unpack(Parcel& parcel, EndpointState& sender) {
    const Envelope& envelope = parcel.envelope;
    return Access::make<ActiveProbe>(sender.handle(), envelope.order,
                                     Spaces::into(Space::tags, envelope.tag), take_header(parcel),
                                     envelope.size, nullptr);
  }
};

TagPattern active(const TagPattern& id) noexcept { return Spaces::into(Space::active, id); }

template <class Payload>
auto send_active(EndpointState& endpoint, Tag id, Payload data, Part header, Delivery delivery) {
  using Failure = SendError<Payload>;
  if (header.size() > max_header_size) [[unlikely]] {
    return ready_future<void, Failure>(endpoint.loop(),
                                       Failure(header_too_long(header), std::move(data)));
  }
  Contents contents(Spaces::into(Space::active, id), Access::state(data), header);
  contents.routing = routing_to(endpoint, delivery, false);
  return send_owned(endpoint, contents, std::move(data));
}

/// Consumes `probe`.
template <class C, class E = Error>
Future<ActiveMessage, E> receive_probed(ActiveProbe& probe, C codec, Buffer buffer = {}) {
  auto& state = Access::state(probe);
  const Endpoint sender = std::move(state.sender);
  codec.call = std::move(state.call);
  const Wanted wanted = Wanted::reserved(live(Access::state(sender), "ActiveProbe"), state.ticket);
  return ParcelReceive<C, E>::create(wanted, std::move(codec), std::move(buffer));
}

}  // namespace

Future<void, SendError<Buffer>> Endpoint::am_send(Tag id, Buffer data, ByteSpan header,
                                                  Delivery delivery) const {
  return send_active(live(state_, "Endpoint"), id, std::move(data), header.get(), delivery);
}

Future<void, SendError<Bytes>> Endpoint::am_send(Tag id, Bytes data, ByteSpan header,
                                                 Delivery delivery) const {
  return send_active(live(state_, "Endpoint"), id, std::move(data), header.get(), delivery);
}

Future<void> Endpoint::am_send_copy(Tag id, ByteSpan data, ByteSpan header,
                                    Delivery delivery) const {
  EndpointState& endpoint = live(state_, "Endpoint");
  if (header.get().size() > max_header_size) [[unlikely]] {
    return ready_future<void>(endpoint.loop(), header_too_long(header.get()));
  }
  const Tag tag = Spaces::into(Space::active, id);
  const Routing routing = routing_to(endpoint, delivery, false);
  if (header.get().empty() && routing == Routing() && endpoint.loop().enter() &&
      endpoint.session().try_send(tag, data.get())) [[likely]] {
    return ready_future<void>(endpoint.loop());
  }
  Contents contents(tag, data.get(), header.get());
  contents.routing = routing;
  return send_copied(endpoint, contents);
}

Future<ActiveMessage> Endpoint::am_recv(const TagPattern& id) const {
  return receive_parcel<MessageCodec>(Wanted::from(live(state_, "Endpoint"), active(id)));
}

Future<ActiveProbe> Endpoint::am_probe(const TagPattern& id) const {
  return receive_parcel<ProbeCodec>(Wanted::from(live(state_, "Endpoint"), active(id)));
}

Future<ActiveMessage> Worker::am_recv(const TagPattern& id) const {
  return receive_parcel<MessageCodec>(Wanted::from_any(live(state_, "Worker"), active(id)));
}

Future<ActiveProbe> Worker::am_probe(const TagPattern& id) const {
  return receive_parcel<ProbeCodec>(Wanted::from_any(live(state_, "Worker"), active(id)));
}

void Worker::set_handler(Tag id, std::shared_ptr<Handler> handler, bool sees_header_first) const {
  live(state_, "Worker").set_handler(id, {std::move(handler), sees_header_first});
}

void Worker::set_allocator(Allocator allocator, Device device) const {
  executor().submit([worker = state_, device,
                     shared = DeviceAllocator::of(device, std::move(allocator))]() mutable {
    worker->set_allocator(device, std::move(shared));
  });
}

ActiveProbe::~ActiveProbe() {
  const auto& endpoint = Access::state(state_.sender);
  if (!endpoint) return;
  endpoint->loop().submit(
      [endpoint, ticket = state_.ticket] { endpoint->worker().mailbox().unreserve(ticket); });
}

Future<ActiveMessage> ActiveProbe::recv() && { return receive_probed(*this, MessageCodec()); }

Future<ActiveMessage> detail::fetch_for_handler(ActiveProbe probe, bool use_host_allocator) {
  return receive_probed(probe, MessageCodec{{true}, {}, use_host_allocator});
}

Future<ActiveMessage, RecvError> ActiveProbe::recv(Buffer buffer) && {
  if (buffer.size() >= size())
    return receive_probed<IntoCodec, RecvError>(*this, {}, std::move(buffer));
  const ActiveProbe dropped = std::move(*this);
  const Error error = wrong_size(dropped.size(), buffer.size());
  return ready_future<ActiveMessage, RecvError>(
      live(Access::state(dropped.state_.sender), "ActiveProbe").loop(),
      RecvError(error, std::move(buffer), dropped.size()));
}

void ActiveProbe::reject(std::string_view reason) && {
  const Endpoint sender = std::move(state_.sender);
  const auto& endpoint = Access::state(sender);
  const Error error(Errc::refused, std::string(reason));
  live(endpoint, "ActiveProbe").loop().submit([endpoint, ticket = state_.ticket, error] {
    endpoint->worker().mailbox().reject(ticket, error);
  });
  if (const auto call = std::move(state_.call)) ignore(call->answer(error));
}

}  // namespace ferry
