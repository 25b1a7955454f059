#pragma once

#include "core/config/settings.hpp"

// The options that say where a worker listens, and where its peers dial it. Each reader parses a
// value into the settings, and returns its canonical spelling.

namespace ferry::detail {

Result<std::string> read_worker_host(std::string_view text, Settings& settings);
Result<std::string> read_advertise_host(std::string_view text, Settings& settings);
Result<std::string> read_worker_ports(std::string_view text, Settings& settings);

/// Checks the three against each other.
Result<void> check_addressing(const Settings& settings);

/// `advertise_host` without its port.
std::string advertised_host(const Settings& settings);

/// The port that peers dial to reach a listener on `port`, which is one of `worker_ports` if set.
std::uint16_t advertised_port(const Settings& settings, std::uint16_t port);

inline bool may_listen_beyond_loopback(const Settings& settings) noexcept {
  return !settings.secret.empty() || settings.allow_unauthenticated;
}

/// Whether no option says which host goes into worker addresses.
inline bool chooses_own_host(const Settings& settings) noexcept {
  return settings.worker_host.empty() && settings.advertise_host.empty();
}

}  // namespace ferry::detail
