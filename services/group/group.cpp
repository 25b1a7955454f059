#include "ferry/group.hpp"

#include "services/group/deferred_call.hpp"
#include "services/group/launchers.hpp"

namespace ferry {
namespace {

using namespace detail;

GroupState& of(const std::shared_ptr<GroupState>& state) noexcept { return live(state, "Group"); }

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

Future<Group> Group::join(const Worker& worker, const GroupOptions& options) {
  return worker.spawn(join_by_launcher, worker.clone(), options);
}

Future<Group> Group::from_addresses(const Worker& worker, int rank,
                                    std::vector<WorkerAddress> addresses,
                                    const GroupOptions& options) {
  WorkerState& state = live(Access::state(worker), "Worker");
  return call_on(state.loop(),
                 [state = state.shared_from_this(), rank, addresses = std::move(addresses),
                  options] { return GroupState::create(*state, rank, addresses, options); });
}

Result<std::vector<Group>> Group::local(const Context& context, int size) {
  if (size < 1)
    return make_error(Errc::invalid_argument, "a group has at least one member, not {}", size);
  std::vector<Worker> workers;
  std::vector<WorkerAddress> addresses;
  for (int rank = 0; rank < size; ++rank) {
    FERRY_TRY(Worker worker, context.spawn_worker());
    FERRY_TRY(const WorkerAddress address, worker.address().wait());
    workers.push_back(std::move(worker));
    addresses.push_back(address);
  }
  std::vector<Group> groups;
  for (const Worker& worker : workers) {
    FERRY_TRY(Group group,
              from_addresses(worker, static_cast<int>(groups.size()), addresses).wait());
    groups.push_back(std::move(group));
  }
  return groups;
}

Group::~Group() {
  if (state_) std::move(*this).close().detach();
}

int Group::rank() const noexcept { return of(state_).rank; }

int Group::size() const noexcept { return of(state_).size(); }

Worker Group::worker() const { return Access::make<Worker>(of(state_).worker); }

Future<void, SendError<Buffer>> Group::send(int rank, Tag tag, Buffer data) const {
  return send_to(of(state_), rank, tag, std::move(data));
}

Future<void, SendError<Bytes>> Group::send(int rank, Tag tag, Bytes data) const {
  return send_to(of(state_), rank, tag, std::move(data));
}

Future<void> Group::send_copy(int rank, Tag tag, ByteSpan data) const {
  GroupState& group = of(state_);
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
  return receive_from(of(state_), rank, pattern);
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
  return with_member<Filled, RecvError>(of(state_), rank, false, std::move(call));
}

Future<Endpoint> Group::endpoint(int rank) const {
  const auto call = [group = state_, rank](const Result<const Endpoint*>& connection,
                                           Executor& executor) {
    // NOLINTNEXTLINE(bugprone-unchecked-optional-access): there is a connection.
    return connection ? ready_future<Endpoint>(executor, (*group->member(rank))->to->clone())
                      : ready_future<Endpoint>(executor, connection.error());
  };
  return with_member<Endpoint, Error>(of(state_), rank, false, call);
}

std::optional<int> Group::rank_of(const Endpoint& sender) const {
  return of(state_).rank_of(sender);
}

Future<void> Group::close() && {
  const auto state = std::move(state_);
  return spawn(of(state).worker->loop(), GroupState::close, state);
}

}  // namespace ferry
