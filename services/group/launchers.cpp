#include "services/group/launchers.hpp"

#include "services/group/group_state.hpp"
#include "services/group/start/environment.hpp"

namespace ferry::detail {
namespace {

Task<Result<Roster>> meet(const Worker& worker, const GroupOptions& options) {
  const Nanoseconds timeout = options.timeout.get();
  FERRY_CO_TRY(const auto meeting,
               read_meeting(Access::state(worker)->context().settings(), options));
  if (!meeting) co_return co_await meet_through_pmix(worker, timeout);
  if (meeting->rank == 0) co_return co_await gather_ranks(worker, *meeting, timeout);
  co_return co_await enrol_at_master(worker, *meeting, timeout);
}

}  // namespace

Task<Result<Group>> join_by_launcher(Worker worker, GroupOptions options) {
  const auto roster = co_await meet(worker, options);
  if (!roster) co_return roster.error().within("cannot join the group");
  FERRY_CO_TRY(Group group, GroupState::create(*Access::state(worker), roster->rank,
                                               roster->addresses, options));
  if (const auto& master = roster->master_as_dialled)
    (*Access::state(group)->member(0))->address = *master;
  co_return std::move(group);
}

}  // namespace ferry::detail
