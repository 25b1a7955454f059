#pragma once

#include <string>
#include <vector>

#include "ferry/context.hpp"

// What `ferry check` tries.

namespace ferry::tools::checking {

enum class Traffic : std::uint8_t { round_trips, messages, puts_and_gets };
enum class Memory : std::uint8_t { host, pool, pinned, managed, device };

/// The path that a check is meant to take.
enum class Path : std::uint8_t { any, cross_memory, hand_over, direct, cuda_ipc, rdma, rails };

/// What the other process is told.
struct Request {
  Traffic traffic;
  Memory memory;
  Path path;
  std::uint8_t gpu;
};

struct Check {
  [[nodiscard]] std::string memory_name() const;

  std::string link;  ///< The transport, and for verbs the port.
  std::string name;
  Request request;
  std::vector<std::string> environment;  ///< Of this side, and of a peer that the command starts.
  std::string why_skipped = {};
};

/// In an order that depends only on the machine and its options.
std::vector<Check> plan_checks(const Context& context, bool has_own_peer);

}  // namespace ferry::tools::checking
