#pragma once

#include <optional>
#include <string>
#include <vector>

#include "core/config/settings.hpp"
#include "ferry/directory.hpp"

namespace ferry::detail::directory {

/// Where an etcd is and how to talk to it: its address, the options and the environment, checked.
struct EtcdTarget {
  static Result<EtcdTarget> from(std::string_view address, EtcdOptions options,
                                 const Settings& settings);

  std::vector<std::string> servers;  ///< "host:port".
  bool tls = false;
  EtcdOptions options;
  std::string secret;

  /// If set, a server may be reached only on loopback, and this says why.
  std::optional<std::string> why_loopback_only;
};

}  // namespace ferry::detail::directory
