#pragma once

#include "ferry/config.hpp"
#include "ferry/worker.hpp"

namespace ferry::tools {

/// The shell that has started the other process may still have its `FERRY_TOP`.
inline Config config_to_dial() {
  Config config;
  config.set("top", "off");
  return config;
}

/// Connects to a listener's address or to a worker's. Only a listener gets the greeting.
inline Result<Endpoint> dial_either(const Worker& worker, const std::string& address,
                                    std::string_view greeting = {}) {
  const auto of_worker = WorkerAddress::from_bytes(address);
  if (of_worker) return worker.connect(*of_worker).wait();
  if (address.starts_with("ferry1-") && address.find(':') == std::string::npos)
    return of_worker.error();
  return worker.connect(address, greeting).wait();
}

}  // namespace ferry::tools
