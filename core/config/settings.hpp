#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "core/diagnostics/log.hpp"
#include "ferry/config.hpp"
#include "ferry/duration.hpp"

namespace ferry::detail {

/// A `Config` that has been read and checked. The defaults and limits are in settings.cpp and
/// transport_options.cpp.
struct Settings {
  static Result<Settings> from(const Config& config);

  /// Empty for "auto". The context checks the names, because only it knows the transports.
  std::vector<std::string> transports;
  IdleMode progress{};
  Nanoseconds spin_time{};
  Nanoseconds connect_timeout{};
  Nanoseconds close_timeout{};
  Nanoseconds heartbeat_timeout{};
  Nanoseconds fetch_grace{};
  Nanoseconds call_timeout{};
  std::uint64_t handler_concurrency{};
  std::uint64_t max_actor_message{};
  std::string worker_host;            ///< Empty for "auto".
  std::string advertise_host;         ///< Empty for "auto".
  std::uint16_t first_worker_port{};  ///< Both are 0 for "auto".
  std::uint16_t last_worker_port{};
  bool dial_nodes{};
  std::string cluster;  ///< Empty for none.
  std::uint64_t receive_budget{};
  std::uint64_t worker_receive_budget{};
  std::uint64_t send_queue_length{};
  std::uint64_t send_queue_bytes{};
  std::uint64_t shm_ring_size{};
  std::uint64_t shared_pool_size{};
  bool cross_memory_attach{};
  std::string verbs_device;  ///< Empty for "auto".
  std::optional<std::uint8_t> verbs_port;
  std::optional<std::uint8_t> verbs_gid;
  std::uint64_t verbs_mtu{};  ///< 0 for "auto".
  bool verbs_shared_receives{};
  std::uint64_t verbs_traffic_class{};
  std::uint64_t verbs_service_level{};
  std::optional<std::uint16_t> verbs_pkey;
  std::uint64_t verbs_retries{};
  std::optional<Nanoseconds> verbs_retry_timeout;
  std::optional<bool> verbs_memory_windows;
  bool uses_rails{};
  std::vector<std::string> rails;  ///< Empty for "auto".
  std::uint64_t tcp_flows{};
  bool cuda_ipc{};
  std::uint64_t cuda_ipc_handles{};
  bool cuda_ipc_early_release{};
  std::string secret;  ///< Empty for none.
  bool encrypt{};
  bool allow_unauthenticated{};
  std::uint64_t max_pending_connections{};
  std::uint64_t max_message_size{};
  std::string top;  ///< Empty for "off".
  LogLevel log_level{};
  LogSink log_sink;

  std::vector<Setting> listing;
};

}  // namespace ferry::detail
