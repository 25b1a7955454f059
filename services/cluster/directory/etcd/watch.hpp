#pragma once

#include <set>

#include "services/cluster/directory/etcd/gateway.hpp"
#include "services/cluster/directory/etcd/keyspace.hpp"

namespace ferry::detail::directory {

/// A linearizable read of nothing. Its success shows that the server is with the majority.
Json probe_request(const Keyspace& keyspace);

/// Follows a cluster's keys in etcd, across the failures of its servers.
class EtcdWatch {
 public:
  EtcdWatch(Backend& backend, Gateway& gateway, const Keyspace& keyspace) noexcept
      : backend_(backend), gateway_(gateway), keyspace_(keyspace) {}

  /// Reports to the back end's watcher until it is cancelled.
  Task<Result<void>> run();

 private:
  Task<Result<void, Failure>> catch_up();
  Task<Result<void, Failure>> read_snapshot();
  Task<Failure> follow(std::size_t server);
  Result<void, Failure> apply(const Json& response);
  std::optional<Entry> readable(const Json& stored);

  Backend& backend_;
  Gateway& gateway_;
  const Keyspace& keyspace_;

  /// The watcher knows every change up to here. 0 if it needs a snapshot.
  std::int64_t revision_ = 0;
  std::string etcd_id_;
  std::set<std::string> reported_keys_;
  BackOff back_off_;
  bool has_warned_of_key_ = false;
  bool has_warned_of_refusal_ = false;
};

}  // namespace ferry::detail::directory
