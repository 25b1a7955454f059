#pragma once

#include <unistd.h>

#include <string>

namespace ferry::testing {

/// A loopback address that only this process uses.
inline std::string own_loopback_host() {
  const auto id = static_cast<unsigned>(::getpid());
  return "127." + std::to_string(128 + (id >> 16U)) + '.' + std::to_string((id >> 8U) & 255U) +
         '.' + std::to_string(id & 255U);
}

/// Any port on that address. A test that frees the port can count on it staying free, whatever
/// other tests run beside it.
inline std::string own_loopback() { return own_loopback_host() + ":0"; }

}  // namespace ferry::testing
