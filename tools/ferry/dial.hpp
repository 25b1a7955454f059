#pragma once

#include "ferry/worker.hpp"

namespace ferry::tools {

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
