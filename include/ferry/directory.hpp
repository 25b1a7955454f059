#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "ferry/worker.hpp"

// The directory, which holds a cluster's members, names and leases. docs/directory.md is the guide.

namespace ferry {

/// For a directory at an "etcd://" address. What is left empty is taken from the variables
/// ETCDCTL_CACERT, ETCDCTL_CERT, ETCDCTL_KEY, ETCDCTL_USER and ETCDCTL_PASSWORD.
struct EtcdOptions {
  /// Clusters with different prefixes share one etcd, and do not see each other.
  std::string prefix = "/ferry/";

  /// Files in PEM form: the authority that signed the servers' certificates, and this client's
  /// certificate and key. Any of them turns TLS on, and so does "etcds://".
  std::string ca_file = {};
  std::string cert_file = {};
  std::string key_file = {};

  std::string user = {};
  std::string password = {};
};

/// Hosts an embedded directory on `worker`, for as long as the listener is open. The address is
/// one for `Worker::listen`. The worker can do other work too, and can be a member itself.
Future<Listener> host_directory(const Worker& worker, std::string_view address);

}  // namespace ferry
