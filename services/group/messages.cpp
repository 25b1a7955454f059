// A group's sends and receives. Each is the call of the same name on the member's endpoint.

#include "actors/endpoint/active/header.hpp"
#include "actors/endpoint/messages/frame_count.hpp"
#include "ferry/group.hpp"
#include "services/group/deferred_call.hpp"

namespace ferry {
namespace {

using namespace detail;
using SharedGroup = std::shared_ptr<GroupState>;

/// Runs `call(endpoint, memory...)` once the connection exists. If there will be none, the error
/// holds the memory, of which there is at most one argument.
template <class F, class... Memory>
auto call_member(const SharedGroup& group, int rank, bool sends, F call, Memory... memory) {
  using Outcome = decltype(call(std::declval<const Endpoint&>(), std::move(memory)...).wait());
  using T = typename Outcome::ValueType;
  using E = typename Outcome::ErrorType;
  auto attempt = [call = std::move(call), ... memory = std::move(memory)](
                     const Result<const Endpoint*>& connection, Executor& executor) mutable {
    if (connection) return call(**connection, std::move(memory)...);
    return ready_future<T, E>(executor, E(connection.error(), std::move(memory)...));
  };
  return with_member<T, E>(live(group, "Group"), rank, sends, std::move(attempt));
}

template <class F, class... Payload>
auto send_through(const SharedGroup& group, int rank, F call, Payload... data) {
  return call_member(group, rank, true, std::move(call), std::move(data)...);
}

template <class F, class... Target>
auto receive_through(const SharedGroup& group, int rank, F call, Target... buffer) {
  return call_member(group, rank, false, std::move(call), std::move(buffer)...);
}

/// The connection for a send that need not wait, and so need not copy what it was given a view of.
const Endpoint* ready_for_sending(const SharedGroup& group, int rank) {
  const auto member = live(group, "Group").member(rank);
  if (!member || !(*member)->is_ready()) return nullptr;
  const auto& endpoint = (*member)->to;
  return endpoint ? &*endpoint : nullptr;
}

/// A send that fails at once, as it does on an endpoint, without waiting for the connection.
template <class E>
Future<void, E> refused_send(const SharedGroup& group, E error) {
  return ready_future<void, E>(live(group, "Group").worker->loop(), std::move(error));
}

template <class Payload>
auto send_tagged(const SharedGroup& group, int rank, Tag tag, Payload data, bool synchronous) {
  const auto call = [tag, synchronous](const Endpoint& to, Payload&& payload) {
    return synchronous ? to.send_sync(tag, std::move(payload)) : to.send(tag, std::move(payload));
  };
  return send_through(group, rank, call, std::move(data));
}

template <class Frame>
auto send_as_frames(const SharedGroup& group, int rank, Tag tag, std::vector<Frame> frames) {
  if (frames.size() > max_frames) {
    const Error error = too_many_frames(frames.size());
    return refused_send(group, SendError<std::vector<Frame>>(error, std::move(frames)));
  }
  const auto call = [tag](const Endpoint& to, std::vector<Frame>&& all) {
    return to.send_frames(tag, std::move(all));
  };
  return send_through(group, rank, call, std::move(frames));
}

template <class Payload>
auto send_with_header(const SharedGroup& group, int rank, Tag id, Payload data, ByteSpan header,
                      Delivery delivery) {
  if (const Endpoint* to = ready_for_sending(group, rank))
    return to->am_send(id, std::move(data), header, delivery);
  if (header.get().size() > max_header_size)
    return refused_send(group, SendError<Payload>(header_too_long(header.get()), std::move(data)));
  auto call = [id, head = Buffer::copy_of(header.get()), delivery](const Endpoint& to,
                                                                   Payload&& payload) {
    return to.am_send(id, std::move(payload), head.bytes(), delivery);
  };
  return send_through(group, rank, std::move(call), std::move(data));
}

/// Runs `call(endpoint, bytes)` with a copy of `data`, once the connection exists.
template <class F>
Future<void> send_copy_later(const SharedGroup& group, int rank, ByteSpan data, F call) {
  auto copy = try_copy_of(data.get());
  if (!copy) return refused_send(group, copy.error());
  auto with_copy = [call = std::move(call), copy = std::move(*copy)](const Endpoint& to) {
    return call(to, copy.bytes());
  };
  return send_through(group, rank, std::move(with_copy));
}

}  // namespace

Future<void, SendError<Buffer>> Group::send(int rank, Tag tag, Buffer data) const {
  return send_tagged(state_, rank, tag, std::move(data), false);
}

Future<void, SendError<Bytes>> Group::send(int rank, Tag tag, Bytes data) const {
  return send_tagged(state_, rank, tag, std::move(data), false);
}

Future<void, SendError<Buffer>> Group::send_sync(int rank, Tag tag, Buffer data) const {
  return send_tagged(state_, rank, tag, std::move(data), true);
}

Future<void, SendError<Bytes>> Group::send_sync(int rank, Tag tag, Bytes data) const {
  return send_tagged(state_, rank, tag, std::move(data), true);
}

Future<void> Group::send_copy(int rank, Tag tag, ByteSpan data) const {
  const auto call = [tag](const Endpoint& to, ByteSpan bytes) { return to.send_copy(tag, bytes); };
  if (const Endpoint* to = ready_for_sending(state_, rank)) return call(*to, data);
  return send_copy_later(state_, rank, data, call);
}

Future<void, SendError<std::vector<Buffer>>> Group::send_frames(int rank, Tag tag,
                                                                std::vector<Buffer> frames) const {
  return send_as_frames(state_, rank, tag, std::move(frames));
}

Future<void, SendError<std::vector<Bytes>>> Group::send_frames(int rank, Tag tag,
                                                               std::vector<Bytes> frames) const {
  return send_as_frames(state_, rank, tag, std::move(frames));
}

Future<void, SendError<Tensor>> Group::send_tensor(int rank, Tag name, Tensor tensor) const {
  const auto call = [name](const Endpoint& to, Tensor&& data) {
    return to.send_tensor(name, std::move(data));
  };
  return send_through(state_, rank, call, std::move(tensor));
}

Future<Message> Group::recv(int rank, const TagPattern& pattern) const {
  return receive_from(live(state_, "Group"), rank, pattern);
}

Future<Message> Group::recv(int rank, const TagPattern& pattern, Allocator allocator,
                            Device device) const {
  auto call = [pattern, allocator = std::move(allocator), device](const Endpoint& from) mutable {
    return from.recv(pattern, std::move(allocator), device);
  };
  return receive_through(state_, rank, std::move(call));
}

Future<Filled, RecvError> Group::recv_into(int rank, const TagPattern& pattern,
                                           Buffer buffer) const {
  const auto call = [pattern](const Endpoint& from, Buffer&& target) {
    return from.recv_into(pattern, std::move(target));
  };
  return receive_through(state_, rank, call, std::move(buffer));
}

Future<Filled, RecvError> Group::recv_exact(int rank, const TagPattern& pattern,
                                            Buffer buffer) const {
  const auto call = [pattern](const Endpoint& from, Buffer&& target) {
    return from.recv_exact(pattern, std::move(target));
  };
  return receive_through(state_, rank, call, std::move(buffer));
}

Future<Frames> Group::recv_frames(int rank, const TagPattern& pattern) const {
  return receive_through(state_, rank,
                         [pattern](const Endpoint& from) { return from.recv_frames(pattern); });
}

Future<Tensor> Group::recv_tensor(int rank, Tag name, std::optional<ElementType> type,
                                  std::optional<Device> device) const {
  return receive_through(state_, rank, [name, type, device](const Endpoint& from) {
    return from.recv_tensor(name, type, device);
  });
}

Future<Probe> Group::probe(int rank, const TagPattern& pattern) const {
  return receive_through(state_, rank,
                         [pattern](const Endpoint& from) { return from.probe(pattern); });
}

Future<void, SendError<Buffer>> Group::am_send(int rank, Tag id, Buffer data, ByteSpan header,
                                               Delivery delivery) const {
  return send_with_header(state_, rank, id, std::move(data), header, delivery);
}

Future<void, SendError<Bytes>> Group::am_send(int rank, Tag id, Bytes data, ByteSpan header,
                                              Delivery delivery) const {
  return send_with_header(state_, rank, id, std::move(data), header, delivery);
}

Future<void> Group::am_send_copy(int rank, Tag id, ByteSpan data, ByteSpan header,
                                 Delivery delivery) const {
  if (const Endpoint* to = ready_for_sending(state_, rank))
    return to->am_send_copy(id, data, header, delivery);
  if (header.get().size() > max_header_size)
    return refused_send(state_, header_too_long(header.get()));
  auto call = [id, head = Buffer::copy_of(header.get()), delivery](const Endpoint& to,
                                                                   ByteSpan bytes) {
    return to.am_send_copy(id, bytes, head.bytes(), delivery);
  };
  return send_copy_later(state_, rank, data, std::move(call));
}

Future<ActiveMessage> Group::am_recv(int rank, const TagPattern& id) const {
  return receive_through(state_, rank, [id](const Endpoint& from) { return from.am_recv(id); });
}

Future<ActiveProbe> Group::am_probe(int rank, const TagPattern& id) const {
  return receive_through(state_, rank, [id](const Endpoint& from) { return from.am_probe(id); });
}

}  // namespace ferry
