#include "ferry/group.hpp"

#include "core/runtime/pending.hpp"
#include "services/group/deferred_call.hpp"
#include "services/group/group_state.hpp"
#include "services/group/launchers.hpp"

namespace ferry {
namespace {

using namespace detail;

GroupState& of(const std::shared_ptr<GroupState>& state) noexcept { return live(state, "Group"); }

}  // namespace

Future<Group> Group::join(const Worker& worker, const GroupOptions& options) {
  return worker.spawn(join_by_launcher, worker.clone(), options).named("the group's ranks to meet");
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
  // The close goes on if its future is cancelled, or the connections would stay open for ever.
  const auto begin = [state](Pending<void>& done) {
    auto waiting = std::make_unique<List<Pending<void>>>();
    waiting->push_back(done);
    auto conclude = [waiting = std::move(waiting),
                     &loop = state->worker->loop()](const Result<void>& outcome) {
      if (waiting->empty() && !outcome) report_unobserved(loop, outcome.error(), "a group's close");
      finish_all(*waiting, outcome);
    };
    spawn(state->worker->loop(), GroupState::close, state).then(std::move(conclude)).detach();
  };
  return launch<Pending<void>>(of(state).worker->loop(), begin, "the group's close");
}

}  // namespace ferry
