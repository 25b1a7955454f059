#pragma once

#include <chrono>
#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "ferry/config.hpp"
#include "ferry/counters.hpp"

// The snapshots that `describe` gives. Later versions may add members.

namespace ferry {

struct TransportInfo {
  std::string name;
  std::vector<std::string> devices;
  std::optional<std::string> unusable;  ///< Why not, if this context cannot use it.
};

/// One worker's transport, as its actor describes it. docs/supervisors.md lists the counters.
struct TransportStatus {
  std::string name;
  std::vector<std::string> devices;
  std::uint64_t restarts = 0;
  std::map<std::string, std::uint64_t> counters;
};

/// A link or a mover that was not chosen.
struct PassedOver {
  std::string name;
  std::string reason;
};

/// The paths that payloads in GPU memory have taken on this side, in bytes sent and received.
struct GpuTraffic {
  std::uint64_t direct = 0;  ///< One copy within this process.
  std::uint64_t ipc = 0;     ///< One copy through CUDA IPC.
  std::uint64_t staged = 0;  ///< Through pinned memory and the link.
  std::string why_staged;    ///< For the last payload that this side staged.
  /// The peer's allocations that are open in this side's IPC cache.
  std::size_t open_handles = 0;
};

/// The work of an RDMA link on this side, while it is open.
struct RdmaWork {
  std::string device;  ///< With its port, addressing and MTU. Empty for any other link.
  std::uint64_t work_requests = 0;  ///< For sends, reads, writes and atomics.
  std::uint64_t registrations = 0;  ///< Of the application's memory.
  std::uint64_t bytes_copied = 0;   ///< Through the link's own memory, in both directions.
  std::uint64_t bytes_direct = 0;   ///< Read or written by the adapter in the application's memory.
  std::uint64_t windows_bound = 0;  ///< Each gives a peer a range of memory that is registered.
};

/// One of the paths that an endpoint spreads large payloads over.
struct RailInfo {
  std::string transport;
  std::string path;  ///< For people: the addresses or the device.
  bool up = false;
  bool encrypted = false;
  std::uint64_t bytes_sent = 0;  ///< Of payloads that were spread, as the peer has confirmed them.
  std::uint64_t bytes_received = 0;
  std::uint64_t bytes_per_second = 0;  ///< Its measured rate of sending, or 0 if it has none yet.
  std::uint64_t failures = 0;
  std::string last_failure = {};
};

/// Something that waits. The texts are for people.
struct WaitInfo {
  std::string who;    ///< Such as a task, with its name if it has one.
  std::string what;   ///< What it waits for.
  std::string where;  ///< "file:line", if that is known.
  std::chrono::nanoseconds age{0};
};

struct EndpointInfo {
  std::uint64_t id = 0;
  std::string peer_address;
  bool open = false;
  std::string transport;
  std::string mover;  ///< How large payloads come from the peer.
  std::vector<PassedOver> passed_over;
  GpuTraffic gpu = {};
  RdmaWork rdma = {};
  bool authenticated = false;  ///< The peer has proved the secret.
  bool encrypted = false;      ///< The link is open, and its frames go over TLS.
  Counters counters = {};
  std::vector<std::string> pending = {};  ///< What waits, and for what, as lines for people.
  std::string name = {};                  ///< From `Endpoint::set_name`.
  std::vector<RailInfo> rails = {};       ///< Empty with only the link. Otherwise that comes first.
};

/// A worker's shared pool, in bytes.
struct PoolUse {
  std::uint64_t capacity = 0;
  std::uint64_t in_use = 0;       ///< By this process.
  std::uint64_t handed_over = 0;  ///< To peers that still hold it.
};

struct WorkerInfo {
  std::uint64_t id = 0;
  bool local = false;
  std::vector<std::string> transports;  ///< The active ones.
  std::vector<std::string> listeners;   ///< Their addresses.
  std::vector<EndpointInfo> endpoints;  ///< The open ones, the oldest first.
  std::vector<EndpointInfo> closing = {};
  std::vector<std::string> actors = {};  ///< The application's that are pinned to it.
  PoolUse pool = {};
  Counters counters = {};      ///< With the endpoints that have ended, and receives from any peer.
  std::uint64_t restarts = 0;  ///< Of its listeners and transports.
  std::vector<std::string> pending = {};
  std::vector<WaitInfo> waits = {};  ///< The oldest first.
};

struct ContextInfo {
  std::vector<TransportInfo> transports;
  std::vector<Setting> settings;
  std::vector<std::uint64_t> workers;  ///< Their ids.
};

/// Lines for people, in no fixed form.
std::string to_string(const EndpointInfo& info);
std::string to_string(const WorkerInfo& info);
std::string to_string(const ContextInfo& info);

/// The counters of these workers and of their endpoints, in Prometheus's text format.
std::string to_prometheus(std::span<const WorkerInfo> workers);
inline std::string to_prometheus(const WorkerInfo& worker) { return to_prometheus({&worker, 1}); }

}  // namespace ferry
