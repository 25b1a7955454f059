#include "services/group/group_state.hpp"

#include <algorithm>
#include <set>

#include "actors/endpoint/connecting/connecting.hpp"
#include "actors/endpoint/state.hpp"
#include "actors/worker/worker_address.hpp"
#include "core/memory/fields.hpp"
#include "core/runtime/waits.hpp"
#include "services/group/ranks.hpp"

namespace ferry::detail {
namespace {

using namespace std::chrono_literals;

/// A worker's groups. One stays listed when it has gone, so that late members can be told so.
using GroupsById = std::map<std::uint64_t, std::weak_ptr<GroupState>>;

/// The ids of the groups from `split` and `shrink` that have closed, oldest first. A program can
/// make any number of those, so only the latest stay listed.
struct ClosedSubgroups : std::deque<std::uint64_t> {};
constexpr std::size_t most_closed_subgroups = 4096;

/// The code of a rejection that means "dial again".
constexpr Errc not_yet = Errc::not_found;

std::string name_of(int rank) { return fmt::format("rank {} at ", rank); }

void reject(ConnectionRequest request, Errc code, const std::string& reason) {
  reject_incoming(*std::exchange(Access::state(request), nullptr), {code, reason});
}

std::optional<int> first_of_version_1(const std::vector<WorkerAddress>& addresses) {
  const auto found = std::ranges::find_if(
      addresses, [](const WorkerAddress& address) { return fields_of(address).wire_version < 2; });
  if (found == addresses.end()) return std::nullopt;
  return static_cast<int>(found - addresses.begin());
}

}  // namespace

GroupState::GroupState(WorkerState& its_worker, std::uint64_t its_id, int its_rank,
                       const std::vector<WorkerAddress>& addresses, const GroupOptions& its_options)
    : worker(its_worker.shared_from_this()),
      id(its_id),
      rank(its_rank),
      options(its_options),
      version_1_rank(first_of_version_1(addresses)),
      butterfly(rank, static_cast<int>(addresses.size())),
      collectives(*this, options.collective_timeout.get()),
      shrinking(*this, rank, static_cast<int>(addresses.size())) {
  for (const WorkerAddress& address : addresses) members_.emplace_back(address);
}

Result<Group> GroupState::create(WorkerState& worker, int rank,
                                 const std::vector<WorkerAddress>& addresses,
                                 const GroupOptions& options) {
  if (rank < 0 || rank >= std::ssize(addresses)) {
    return make_error(Errc::invalid_argument, "rank {} is not in a group of {}", rank,
                      addresses.size());
  }
  if (worker.is_torn_down()) return worker_stopped_error();
  if (!worker.address_listeners().has(addresses[static_cast<std::size_t>(rank)])) {
    return make_error(Errc::invalid_argument, "the address of rank {} is not this worker's", rank);
  }
  if (std::set(addresses.begin(), addresses.end()).size() != addresses.size()) {
    return Error(Errc::invalid_argument, "two ranks have the same worker address");
  }
  std::string all;
  for (const WorkerAddress& address : addresses) all += address.text();
  std::uint64_t id = hash_name(all);
  while (worker.service_state<GroupsById>().contains(id)) ++id;
  return enlist(worker, id, rank, addresses, options);
}

Result<Group> GroupState::make_subgroup(const std::vector<int>& ranks, std::string_view purpose) {
  if (worker->is_torn_down()) return worker_stopped_error();
  std::vector<WorkerAddress> addresses;
  std::string identity = pack(id, purpose);
  for (const int other : ranks) {
    addresses.push_back((*member(other))->address);
    append_field(identity, other);
  }
  const auto own = static_cast<int>(std::ranges::find(ranks, rank) - ranks.begin());
  Group group = enlist(*worker, hash_name(identity), own, addresses, options);
  Access::state(group)->is_subgroup_ = true;
  return group;
}

Group GroupState::enlist(WorkerState& worker, std::uint64_t id, int rank,
                         const std::vector<WorkerAddress>& addresses, const GroupOptions& options) {
  auto& groups = worker.service_state<GroupsById>();
  if (groups.empty()) serve_notices(worker);
  auto group = std::make_shared<GroupState>(worker, id, rank, addresses, options);
  groups.emplace(id, group);
  return Access::make<Group>(std::move(group));
}

// From here on, late dials and notices find the group gone.
void GroupState::delist() {
  auto& groups = worker->service_state<GroupsById>();
  groups[id].reset();
  if (!is_subgroup_) return;
  auto& closed = worker->service_state<ClosedSubgroups>();
  closed.push_back(id);
  if (closed.size() <= most_closed_subgroups) return;
  groups.erase(closed.front());
  closed.pop_front();
}

std::shared_ptr<GroupState> GroupState::find(WorkerState& worker, std::uint64_t id) {
  const auto& groups = worker.service_state<GroupsById>();
  const auto found = groups.find(id);
  return found != groups.end() ? found->second.lock() : nullptr;
}

Error GroupState::too_old(int other) {
  return make_error(Errc::unsupported,
                    "rank {} runs an older Ferry, whose only collective is the barrier", other);
}

const Endpoint* GroupState::connection_to(int other) const noexcept {
  const auto& connection = members_[static_cast<std::size_t>(other)].to;
  return other != rank && connection ? &*connection : nullptr;
}

void GroupState::connect(int other) {
  if (!(*member(other))->is_settled()) start_dialling(other);
}

Result<Member*> GroupState::member(int other) {
  if (other >= 0 && other < size()) return &members_[static_cast<std::size_t>(other)];
  return make_error(Errc::invalid_argument, "there is no rank {} in a group of {}", other, size());
}

std::optional<int> GroupState::rank_of(const Endpoint& endpoint) const {
  const std::lock_guard lock(ranks_mutex_);
  const auto found = ranks_.find(endpoint.id());
  return found != ranks_.end() ? std::optional(found->second) : std::nullopt;
}

void GroupState::defer(int other, Deferred& operation) {
  Member& peer = **member(other);
  if (const std::uint64_t most = worker->context().settings().send_queue_length;
      operation.sends && peer.sends_waiting >= most) {
    return operation.proceed(make_error(
        Errc::queue_full,
        "cannot send to rank {}: the send_queue_length of {} sends wait for its connection", other,
        most));
  }
  peer.waiting.push_back(operation);
  if (operation.sends) ++peer.sends_waiting;
  if (peer.is_settled())
    return worker->loop().defer([self = shared_from_this(), other] { self->release(other); });
  start_dialling(other);
}

void GroupState::withdraw(int other, Deferred& operation) noexcept {
  operation.unlink();
  if (operation.sends && --(*member(other))->sends_waiting == 0) finish_all<void>(closers_, {});
}

void GroupState::release(int other) {
  Member& peer = **member(other);
  while (Deferred* operation = peer.waiting.front()) {
    withdraw(other, *operation);
    if (peer.failure) {
      if (operation->sends && (closing_ || operation->abandoned)) undelivered = peer.failure;
      operation->proceed(*peer.failure);
    } else {
      // NOLINTNEXTLINE(bugprone-unchecked-optional-access): settled, and not failed.
      operation->proceed(operation->sends ? &*peer.to : &*peer.from);
    }
  }
  peer.connected = !peer.failure;
}

void GroupState::start_dialling(int other) {
  if (std::exchange((*member(other))->dialling, true)) return;
  // This also runs if the worker stops and destroys the task.
  const auto conclude = [self = shared_from_this(), other](const Result<void>& outcome) {
    Member& peer = **self->member(other);
    peer.dialling = false;
    if (peer.is_settled()) return;
    peer.failure = outcome ? worker_stopped_error() : outcome.error();
    self->release(other);
  };
  spawn(worker->loop(), dial, shared_from_this(), other).then(conclude).detach();
}

Task<Result<void>> GroupState::dial(std::shared_ptr<GroupState> self, int other) {
  Member& peer = **self->member(other);
  const TimePoint deadline = Clock::now() + self->options.timeout.get();
  const std::string greeting = pack(self->id, self->rank);
  const std::string name = name_of(other);
  const OnOpening record_rank = self->recorder_of_rank(other);
  std::string& last_attempt = peer.last_attempt;
  for (Nanoseconds pause = 1ms; !peer.is_settled();
       pause = std::min<Nanoseconds>(2 * pause, 200ms)) {
    if (!peer.accepting && !peer.to) {
      auto endpoint =
          co_await connect_by_address(*self->worker, peer.address, greeting, name, record_rank)
              .timeout(deadline - Clock::now());
      if (endpoint) {
        self->connected(other, std::move(*endpoint), true);
        continue;
      }
      const Errc code = endpoint.error().code();
      if (code != not_yet && code != Errc::timed_out && !peer.accepting) {
        const Error cause =
            endpoint.error().within(fmt::format("rank {} cannot be reached", other));
        co_return code == Errc::refused ? Error(Errc::peer_lost, cause.message()) : cause;
      }
      // The deadline cuts the last attempt short, and the one before it then says more.
      if (code == not_yet || last_attempt.empty()) last_attempt = ": " + endpoint.error().message();
    }
    if (Clock::now() >= deadline) {
      co_return Error(Errc::timed_out,
                      never_arrived({other}, self->options.timeout.get()).message() + last_attempt);
    }
    FERRY_CO_TRY(co_await sleep_until(self->worker->loop(), Clock::now() + pause));
  }
  co_return {};
}

void GroupState::on_request(WorkerState& worker, ConnectionRequest request) {
  std::uint64_t id = 0;
  int other = 0;
  const auto& groups = worker.service_state<GroupsById>();
  const auto found = unpack(request.greeting(), id, other) ? groups.find(id) : groups.end();
  if (found == groups.end())
    return reject(std::move(request), not_yet, "it has not made the group");
  const auto group = found->second.lock();
  if (!group || !group->member(other))
    return reject(std::move(request), Errc::refused, "it has left the group");
  group->consider(other, std::move(request));
}

void GroupState::consider(int other, ConnectionRequest request) {
  Member& peer = **member(other);
  if (peer.failure)
    return reject(std::move(request), Errc::refused,
                  closing_ ? "it has left the group"
                           : "it has given this rank up: " + peer.failure->message());
  if (peer.from || peer.accepting || (peer.dialling && rank < other))
    return reject(std::move(request), not_yet, "it is dialling this rank" + peer.last_attempt);
  peer.accepting = true;
  Access::state(request)->peer_address.insert(0, name_of(other));
  Access::state(request)->on_opening = recorder_of_rank(other);
  const auto conclude = [self = shared_from_this(), other](Result<Endpoint> endpoint) {
    (*self->member(other))->accepting = false;
    if (endpoint) self->connected(other, std::move(*endpoint), false);
  };
  std::move(request).accept().then(conclude).detach();
}

OnOpening GroupState::recorder_of_rank(int other) {
  return [self = shared_from_this(), other](std::uint64_t endpoint) {
    const std::lock_guard lock(self->ranks_mutex_);
    self->ranks_.emplace(endpoint, other);
  };
}

void GroupState::connected(int other, Endpoint endpoint, bool dialled) {
  Member& peer = **member(other);
  if (peer.is_settled()) return;
  if (other != rank || dialled) peer.to = endpoint.clone();
  if (other != rank || !dialled) peer.from = std::move(endpoint);
  if (peer.is_settled()) release(other);
  if (butterfly_connections_.empty() && !version_1_rank) find_butterfly_connections();
  collectives.on_connected(other);
  shrinking.on_connected(other);
}

void GroupState::find_butterfly_connections() {
  std::vector<EndpointState*> found;
  for (const Butterfly::Round& round : butterfly.rounds()) {
    const Endpoint* connection = connection_to(round.peer);
    if (connection == nullptr) return;
    found.push_back(Access::state(*connection).get());
  }
  butterfly_connections_ = std::move(found);
  shares_memory_ = std::ranges::all_of(butterfly_connections_, [](const EndpointState* connection) {
    return connection->transport() == "shm";
  });
}

Task<Result<void>> GroupState::close(std::shared_ptr<GroupState> self) {
  self->closing_ = true;
  const TimePoint deadline = Clock::now() + self->worker->context().settings().close_timeout;
  co_await self->shrinking.close(deadline);
  if (!self->version_1_rank) FERRY_CO_TRY(co_await self->collectives.close(deadline));
  std::vector<Future<void>> closes;
  for (int other = 0; other < self->size(); ++other) {
    Member& peer = **self->member(other);
    while (peer.sends_waiting > 0) {
      auto* progress =
          new Pending<void>(self->worker->loop(), "the wait for a group's connections");
      self->closers_.push_back(*progress);
      FERRY_CO_TRY(co_await future_of(*progress));
    }
    if (peer.to) closes.push_back(peer.to->clone().close());
    if (peer.is_settled()) continue;
    peer.failure = Error(Errc::closed, "the group was closed");
    self->release(other);
  }
  self->delist();
  Result<void> outcome;
  for (Future<void>& closing : closes) {
    auto closed = co_await closing;
    if (outcome) outcome = std::move(closed);
  }
  if (const auto& failure = self->undelivered)
    co_return failure->within("sends were not delivered");
  co_return outcome;
}

}  // namespace ferry::detail
