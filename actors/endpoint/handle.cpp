#include "actors/endpoint/active/routing.hpp"
#include "actors/endpoint/messages/parcel_receive.hpp"
#include "actors/endpoint/messages/receive_operation.hpp"
#include "actors/endpoint/messages/send_operation.hpp"
#include "core/diagnostics/text.hpp"
#include "ferry/endpoint.hpp"

namespace ferry {
namespace {

using namespace detail;
using Form = Receive::Form;
using Kind = Outgoing::Kind;
using EndpointPtr = std::shared_ptr<EndpointState>;

EndpointState& of(const EndpointPtr& state) noexcept { return live(state, "Endpoint"); }

[[gnu::noinline]] bool send_borrowing(EndpointState& endpoint, Tag tag, Part payload) noexcept {
  return endpoint.send_now({tag, payload});
}

[[gnu::always_inline]] inline bool send_now(EndpointState& endpoint, Tag tag,
                                            Part payload) noexcept {
  if (endpoint.loop().enter()) [[likely]] {
    return endpoint.session().try_send(tag, payload);
  }
  return send_borrowing(endpoint, tag, payload);
}

template <class Payload>
auto queue_send(const EndpointPtr& state, Kind kind, Tag tag, Payload payload) {
  const Contents contents(tag, Access::state(payload));
  return SendOperation<Payload, SendError<Payload>>::create(of(state), kind, contents,
                                                            std::move(payload));
}

template <class Payload>
auto send_payload(const EndpointPtr& state, Tag tag, Payload payload) {
  EndpointState& endpoint = of(state);
  const Slice& memory = Access::state(payload);
  if (!memory.via_gpu() && send_now(endpoint, tag, memory.bytes)) [[likely]] {
    return ready_future<void, SendError<Payload>>(endpoint.loop());
  }
  return queue_send(state, Kind::message, tag, std::move(payload));
}

/// Posts a receive, and tells the link how that went.
template <class T>
[[gnu::noinline]] auto& post(const EndpointPtr& state, Form form, const TagPattern& pattern,
                             Buffer&& buffer = {}) {
  EndpointState& endpoint = of(state);
  auto& operation =
      post_receive<T>(state, endpoint.worker(), &endpoint, form, pattern, std::move(buffer));
  if (Link* link = endpoint.loop().is_current() ? endpoint.link() : nullptr)
    operation.done() ? link->note_claimed() : link->note_waiting();
  return operation;
}

/// Takes the message straight from the link if it can. See `Session::try_receive`.
template <class Store>
[[gnu::always_inline]] inline Receipt receive_now(EndpointState& endpoint,
                                                  const TagPattern& pattern, Store store) noexcept {
  if (!endpoint.loop().enter() || endpoint.link() == nullptr) [[unlikely]] {
    return {};
  }
  const std::uint64_t order = endpoint.session().try_receive(*endpoint.link(), pattern, store);
  return {&endpoint.worker(), endpoint.source().id(), order};
}

Future<Filled, RecvError> receive_into(const EndpointPtr& state, Form form,
                                       const TagPattern& pattern, Buffer&& buffer) {
  EndpointState& endpoint = of(state);
  Tag tag;
  std::size_t size = 0;
  const Receipt receipt =
      receive_now(endpoint, pattern, [&](Tag its_tag, Part payload) __attribute__((always_inline)) {
        tag = its_tag;
        size = payload.size();
        return copy_if_fits(form, buffer, payload);
      });
  if (receipt.order == 0) [[unlikely]] {
    return future_of(post<Filled>(state, form, pattern, std::move(buffer)));
  }
  return holding<Filled, RecvError>(endpoint.loop(), tag, std::move(buffer), size, receipt);
}

template <class T>
auto receive_reserved(Endpoint sender, std::uint64_t ticket, Form form, Buffer buffer = {}) {
  const EndpointPtr& state = Access::state(sender);
  EndpointState& endpoint = live(state, "Probe");
  auto* operation =
      new ReceiveOperation<T>(endpoint.worker(), &endpoint, form, any_tag, std::move(buffer));
  operation->start([state, operation, ticket] {
    state->worker().mailbox().post_reserved(*operation, state->source(), ticket);
  });
  return future_of(*operation);
}

Future<void> wait_for_room(const EndpointPtr& state, std::optional<LaneId> lane) {
  const auto wait = [state, lane](Pending<void>& done) { state->wait_for_room(done, lane); };
  return launch<Pending<void>>(of(state).loop(), wait, "the wait for room in the send queue");
}

struct AllocatingCodec : Codec {
  using Value = Message;
  static constexpr Form form = Form::allocate;

  [[nodiscard]] DeviceAllocators allocators(const WorkerState& /*worker*/) const {
    return {own, own};
  }

  static Result<Message> unpack(Parcel& parcel, EndpointState& /*sender*/) {
    return Message(parcel.envelope.tag, std::move(parcel.data));
  }
  static void repack(Message& message, Parcel& parcel) noexcept {
    parcel.data = std::move(message.data);
  }

  std::shared_ptr<DeviceAllocator> own;
};

class CloseOperation final : public Operation<void> {
 public:
  CloseOperation(Executor& executor, EndpointPtr endpoint) noexcept
      : Operation(executor), endpoint_(std::move(endpoint)) {}

 private:
  [[nodiscard]] std::string waits_for() const override {
    return "the close of the connection to " + endpoint_->peer_text();
  }
  void on_cancel() noexcept override { endpoint_->session().abort(cancel_error("the close")); }
  void on_unobserved() noexcept override { executor().warn(outcome().error().message()); }

  EndpointPtr endpoint_;
};

class EndingWait final : public Pending<void> {
 public:
  EndingWait(Executor& executor, std::string peer)
      : Pending(executor, "the wait for the connection to end"), peer_(std::move(peer)) {}

  [[nodiscard]] std::string waits_for() const override {
    return "the end of the connection to " + peer_;
  }

 private:
  std::string peer_;
};

}  // namespace

Operation<Message>* detail::operation_for(Executor& executor, Held<Message, Error>& held) {
  return new ReceiveOperation<Message>(executor, held);
}

Operation<Filled, RecvError>* detail::operation_for(Executor& executor,
                                                    Held<Filled, RecvError>& held) {
  return new ReceiveOperation<Filled>(executor, held);
}

Endpoint::Endpoint(EndpointPtr state) noexcept : state_(std::move(state)) { state_->add_handle(); }

void Endpoint::let_go() noexcept { state_->drop_handle(); }

Endpoint Endpoint::clone() const { return of(state_).handle(); }

Future<void, SendError<Buffer>> Endpoint::send(Tag tag, Buffer data) const {
  return send_payload(state_, tag, std::move(data));
}

Future<void, SendError<Bytes>> Endpoint::send(Tag tag, Bytes data) const {
  return send_payload(state_, tag, std::move(data));
}

Future<void, SendError<Buffer>> Endpoint::send_sync(Tag tag, Buffer data) const {
  return queue_send(state_, Kind::synchronous, tag, std::move(data));
}

Future<void, SendError<Bytes>> Endpoint::send_sync(Tag tag, Bytes data) const {
  return queue_send(state_, Kind::synchronous, tag, std::move(data));
}

Future<void> Endpoint::send_copy(Tag tag, ByteSpan data) const {
  EndpointState& endpoint = of(state_);
  if (send_now(endpoint, tag, data.get())) [[likely]] {
    return ready_future<void>(endpoint.loop());
  }
  return queue_copy(endpoint, {tag, data.get()});
}

Future<Message> Endpoint::recv(const TagPattern& pattern) const {
  EndpointState& endpoint = of(state_);
  Tag tag;
  Buffer data;
  const Receipt receipt =
      receive_now(endpoint, pattern, [&](Tag its_tag, Part payload) __attribute__((always_inline)) {
        tag = its_tag;
        return copy_into(data, payload);
      });
  if (receipt.order == 0) [[unlikely]] {
    return future_of(post<Message>(state_, Form::allocate, pattern));
  }
  const std::size_t size = data.size();
  return holding<Message>(endpoint.loop(), tag, std::move(data), size, receipt);
}

Future<Message> Endpoint::recv(const TagPattern& pattern, Allocator allocator,
                               Device device) const {
  return receive_parcel(Wanted::from(of(state_), pattern),
                        AllocatingCodec{{}, DeviceAllocator::of(device, std::move(allocator))});
}

Future<Filled, RecvError> Endpoint::recv_into(const TagPattern& pattern, Buffer buffer) const {
  return receive_into(state_, Form::into, pattern, std::move(buffer));
}

Future<Filled, RecvError> Endpoint::recv_exact(const TagPattern& pattern, Buffer buffer) const {
  return receive_into(state_, Form::exact, pattern, std::move(buffer));
}

Future<Probe> Endpoint::probe(const TagPattern& pattern) const {
  return future_of(post<Probe>(state_, Form::probe, pattern));
}

Future<void> Endpoint::flush() const {
  return SendOperation<Bytes, Error>::create(of(state_), Kind::flush, {}, {});
}

Future<void> Endpoint::fence() const {
  return SendOperation<Bytes, Error>::create(of(state_), Kind::fence, {}, {});
}

Future<void> Endpoint::writable() const { return wait_for_room(state_, std::nullopt); }

Future<void> Endpoint::writable(Channel channel) const {
  return wait_for_room(state_, LaneId::of(Tag().in(channel)));
}

Future<void> Endpoint::writable(Delivery delivery) const {
  const Routing routing = routing_to(of(state_), delivery, true);
  return wait_for_room(state_, LaneId::of(Spaces::into(Space::active, Tag()), routing));
}

Future<void> Endpoint::close() && {
  const Endpoint consumed = std::move(*this);
  const EndpointPtr& state = consumed.state_;
  return launch<CloseOperation>(
      of(state).loop(), [state](CloseOperation& done) { state->close(done); }, state);
}

void Endpoint::abort() && {
  const Endpoint consumed = std::move(*this);
  of(consumed.state_).loop().submit([state = consumed.state_] { state->abort(); });
}

void Endpoint::detach() && {
  const Endpoint consumed = std::move(*this);
  of(consumed.state_).keep_open();
}

Future<void> Endpoint::close_after_n_recv(std::uint64_t count, CountFrom start) const {
  return call_on(of(state_).loop(),
                 [state = state_, count, start] { return state->close_after(count, start); });
}

Future<void> Endpoint::closed() const {
  const auto wait = [state = state_](Pending<void>& done) { state->wait_for_ending(done); };
  return launch<EndingWait>(of(state_).loop(), wait, state_->peer_address());
}

void Endpoint::on_close(Function<void(const Error&)> callback) const {
  of(state_).loop().submit([state = state_, callback = std::move(callback)]() mutable {
    state->on_close(std::move(callback));
  });
}

bool Endpoint::is_open() const noexcept { return of(state_).is_open(); }

std::string Endpoint::transport() const { return of(state_).transport(); }

std::string Endpoint::peer_address() const { return of(state_).peer_address(); }

Worker Endpoint::worker() const {
  return Access::make<Worker>(of(state_).worker().shared_from_this());
}

std::uint64_t Endpoint::id() const noexcept { return of(state_).id(); }

void Endpoint::set_name(std::string_view name) const {
  of(state_).loop().submit(
      [state = state_, kept = std::string(name.substr(0, longest_name))]() mutable {
        state->set_name(std::move(kept));
      });
}

Future<EndpointInfo> Endpoint::describe() const {
  return call_on(of(state_).loop(), [state = state_] { return state->describe(); });
}

Probe::~Probe() {
  const auto& endpoint = Access::state(state_.sender);
  if (!endpoint) return;
  endpoint->loop().submit(
      [endpoint, ticket = state_.ticket] { endpoint->worker().mailbox().unreserve(ticket); });
}

Future<Message> Probe::recv() && {
  return receive_reserved<Message>(std::move(state_.sender), state_.ticket, Form::allocate);
}

Future<Filled, RecvError> Probe::recv_into(Buffer buffer) && {
  return receive_reserved<Filled>(std::move(state_.sender), state_.ticket, Form::into,
                                  std::move(buffer));
}

}  // namespace ferry
