// The two calls that open a directory: `Cluster::join` and `describe_cluster`.

#include <unistd.h>

#include <algorithm>
#include <mutex>

#include "actors/context/runtime.hpp"
#include "core/config/units.hpp"
#include "core/diagnostics/text.hpp"
#include "core/os/hosts.hpp"
#include "core/runtime/waits.hpp"
#include "services/cluster/membership/lease_keeper.hpp"
#include "services/cluster/state.hpp"
#include "services/remote/node.hpp"

namespace ferry {
namespace detail {
namespace {

constexpr std::size_t most_labels = 64;
constexpr std::size_t most_label_bytes = 255;
constexpr std::chrono::milliseconds shortest_member_lease{100};
constexpr std::chrono::hours longest_member_lease{1};

Result<std::string> directory_address_in(const ClusterOptions& options, const WorkerState& worker) {
  const std::string_view given = trimmed(options.directory);
  if (!given.empty()) return std::string(given);
  if (const std::string& set = worker.context().settings().cluster; !set.empty()) return set;
  return Error(Errc::invalid_argument,
               "no directory is given: set ClusterOptions::directory, the cluster option or "
               "FERRY_CLUSTER");
}

/// Later joins of the process get a number as well.
std::string default_member_name() {
  static std::atomic<std::uint64_t> count{0};
  const std::string name = fmt::format("{}-{}", own_host_name(), ::getpid());
  const std::uint64_t number = ++count;
  return number == 1 ? name : fmt::format("{}-{}", name, number);
}

Result<void> complete_options(ClusterOptions& options, const WorkerState& worker) {
  FERRY_TRY(options.directory, directory_address_in(options, worker));
  if (options.name.empty()) options.name = default_member_name();
  if (const auto valid = check_name(options.name); !valid)
    return valid.error().within("the member's name");
  if (const Nanoseconds lease = options.lease.get();
      lease < shortest_member_lease || lease > longest_member_lease) {
    return make_error(Errc::invalid_argument, "a lease lasts from 100 ms to 1 hour, and not {}",
                      format_duration(lease));
  }
  if (options.labels.size() > most_labels)
    return make_error(Errc::invalid_argument, "a member has at most {} labels, and not {}",
                      most_labels, options.labels.size());
  for (const auto& [key, value] : options.labels) {
    if (!key.empty() && key.size() <= most_label_bytes && value.size() <= most_label_bytes)
      continue;
    return make_error(Errc::invalid_argument,
                      "the label {} needs a key of 1 to {} bytes, and a value of no more",
                      in_quotes(key), most_label_bytes);
  }
  return {};
}

/// Makes `joining` the membership of its context. Gives false if an earlier one is still leaving.
Result<bool> occupy_context(const std::shared_ptr<ClusterState>& joining) {
  static std::mutex mutex;
  static std::map<caf::node_id, std::weak_ptr<ClusterState>> memberships;
  std::shared_ptr<ClusterState> earlier;
  const std::lock_guard lock(mutex);
  std::erase_if(memberships, [](const auto& entry) { return entry.second.expired(); });
  auto& entry = memberships[joining->self().node];
  earlier = entry.lock();
  if (earlier && !earlier->is_leaving())
    return make_error(Errc::refused, "this context is a member of a cluster already, as {}",
                      in_quotes(earlier->self().name));
  if (earlier && !earlier->has_ended()) return false;
  entry = joining;
  return true;
}

Task<Result<std::shared_ptr<Directory>>> open_patiently(const Worker& worker,
                                                        const ClusterOptions& options,
                                                        TimePoint deadline) {
  Error cause = make_error(Errc::timed_out, "nothing at {} has answered as a directory does",
                           in_quotes(options.directory));
  for (Nanoseconds pause = std::chrono::milliseconds(10);; pause *= 2) {
    auto opening =
        Directory::open(worker, options.directory, options.etcd).timeout(deadline - Clock::now());
    auto directory = co_await std::move(opening);
    if (directory || is_permanent_failure(directory.error())) co_return directory;
    if (Clock::now() < deadline) cause = directory.error();
    pause = std::min<Nanoseconds>(pause, std::chrono::milliseconds(250));
    FERRY_CO_TRY(co_await worker.sleep(std::min<Nanoseconds>(pause, deadline - Clock::now())));
    if (Clock::now() < deadline) continue;
    co_return make_error(Errc::timed_out, "the directory did not answer within {}: {}",
                         format_duration(options.timeout.get()), cause.message());
  }
}

/// The handle's pointer. It keeps `state`, and makes it leave when the last copy goes.
Cluster handle_to(const std::shared_ptr<ClusterState>& state) {
  auto leave = [kept = state](ClusterState* /*same*/) mutable {
    if (!kept->loop().inherited()) kept->leave(true).detach();
    kept.reset();
  };
  return Access::make<Cluster>(std::shared_ptr<ClusterState>(state.get(), std::move(leave)));
}

Task<Result<Cluster>> join_cluster(const Worker& worker, ClusterOptions options) {
  const std::shared_ptr<WorkerState> home = Access::state(worker);
  FERRY_CO_TRY(complete_options(options, *home));
  const TimePoint deadline = Clock::now() + options.timeout.get();
  FERRY_CO_TRY(const auto directory, co_await open_patiently(worker, options, deadline));
  auto listening = AddressListeners::address_of(home, directory->local_host());
  FERRY_CO_TRY(const WorkerAddress address, co_await std::move(listening));
  const auto state = std::make_shared<ClusterState>(home, Node::of(home->context().runtime()),
                                                    std::move(options), directory);
  for (;;) {
    FERRY_CO_TRY(const bool is_free, occupy_context(state));
    if (is_free) break;
    FERRY_CO_TRY(co_await worker.sleep(std::chrono::milliseconds(5)));
  }
  Cluster cluster = handle_to(state);
  FERRY_CO_TRY(co_await state->enter(address, deadline));
  co_return cluster;
}

ClusterInfo summarize_cluster(const Directory::Snapshot& snapshot) {
  Mirror mirror;
  for (const Directory::Entry& entry : snapshot.entries) mirror.on_put(entry);
  ClusterInfo info;
  std::map<caf::node_id, std::string> member_names;
  for (const Record* record : mirror.under(members_prefix)) {
    const auto member = read_member(record->value);
    if (!member || member->has_left) continue;
    info.members.push_back(
        {record->key.substr(members_prefix.size()), member->labels, record->owner});
    member_names[record->owner] = info.members.back().name;
  }
  for (const Record* record : mirror.under(names_prefix)) {
    const auto name = read_name(record->value);
    if (!name || !member_names.contains(name->node)) continue;
    info.names.push_back({record->key.substr(names_prefix.size()), member_names[name->node],
                          name->fencing_number != 0, name->fencing_number});
  }
  return info;
}

Task<Result<ClusterInfo>> read_cluster_once(const Worker& worker, const ClusterOptions& options) {
  WorkerState& home = *Access::state(worker);
  FERRY_CO_TRY(const std::string address, directory_address_in(options, home));
  const TimePoint deadline = Clock::now() + options.timeout.get();
  auto opening = Directory::open(worker, address, options.etcd).timeout(options.timeout);
  std::optional<ClusterInfo> info;
  Notifier has_come;
  FERRY_CO_TRY(const auto directory, co_await std::move(opening));
  Directory::Watcher watcher{[&](const Directory::Snapshot& snapshot) {
                               info = summarize_cluster(snapshot);
                               has_come.notify();
                             },
                             [](const Directory::Entry&) {}, [](const std::string&) {}};
  auto waiting = has_come.wait(home.loop(), deadline);
  directory->watch(std::move(watcher));
  FERRY_CO_TRY(co_await std::move(waiting));
  co_return info.value_or(ClusterInfo());
}

}  // namespace
}  // namespace detail

Future<Cluster> Cluster::join(const Worker& worker, ClusterOptions options) {
  return worker.spawn(detail::join_cluster, worker.clone(), std::move(options))
      .named("the directory to let it join the cluster");
}

Future<ClusterInfo> describe_cluster(const Worker& worker, const ClusterOptions& options) {
  return worker.spawn(detail::read_cluster_once, worker.clone(), options);
}

}  // namespace ferry
