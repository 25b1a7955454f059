// A group's sends and receives.

#include "ferry/group.hpp"
#include "services/group/deferred_call.hpp"

namespace ferry {
namespace {

using namespace detail;

template <class Payload, class E = SendError<Payload>>
Future<void, E> send_to(GroupState& group, int rank, Tag tag, Payload data) {
  auto call = [tag, data = std::move(data)](const Result<const Endpoint*>& connection,
                                            Executor& executor) mutable {
    if (!connection) return ready_future<void, E>(executor, E(connection.error(), std::move(data)));
    return (*connection)->send(tag, std::move(data));
  };
  return with_member<void, E>(group, rank, true, std::move(call));
}

}  // namespace

Future<void, SendError<Buffer>> Group::send(int rank, Tag tag, Buffer data) const {
  return send_to(live(state_, "Group"), rank, tag, std::move(data));
}

Future<void, SendError<Bytes>> Group::send(int rank, Tag tag, Bytes data) const {
  return send_to(live(state_, "Group"), rank, tag, std::move(data));
}

Future<void> Group::send_copy(int rank, Tag tag, ByteSpan data) const {
  GroupState& group = live(state_, "Group");
  if (const auto member = group.member(rank); member && (*member)->is_ready()) {
    if (const auto& endpoint = (*member)->to) return endpoint->send_copy(tag, data.get());
  }
  auto copy = try_copy_of(data.get());
  if (!copy) return ready_future<void>(group.worker->loop(), copy.error());
  auto call = [tag, copy = std::move(*copy)](const Result<const Endpoint*>& connection,
                                             Executor& executor) {
    return connection ? (*connection)->send_copy(tag, copy.bytes())
                      : ready_future<void>(executor, connection.error());
  };
  return with_member<void, Error>(group, rank, true, std::move(call));
}

Future<Message> Group::recv(int rank, const TagPattern& pattern) const {
  return receive_from(live(state_, "Group"), rank, pattern);
}

Future<Filled, RecvError> Group::recv_into(int rank, const TagPattern& pattern,
                                           Buffer buffer) const {
  auto call = [pattern, buffer = std::move(buffer)](const Result<const Endpoint*>& connection,
                                                    Executor& executor) mutable {
    if (!connection)
      return ready_future<Filled, RecvError>(executor,
                                             RecvError(connection.error(), std::move(buffer)));
    return (*connection)->recv_into(pattern, std::move(buffer));
  };
  return with_member<Filled, RecvError>(live(state_, "Group"), rank, false, std::move(call));
}

}  // namespace ferry
