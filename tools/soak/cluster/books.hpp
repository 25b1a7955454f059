#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <string_view>

namespace ferry::soak {

inline constexpr std::size_t node_count = 4;

/// What the members have done. A soak that has none of one of these has not tested it.
enum class ClusterWork : std::uint8_t { member_events, singletons, answers, events, dropped };
inline constexpr std::array<std::string_view, 5> cluster_work_names{
    "member events", "singleton starts", "requests answered", "topic events", "events dropped"};

enum class ClusterFault : std::uint8_t { two_holders, member_order, topic_order, call, unsettled };
inline constexpr std::array<std::string_view, 5> cluster_fault_names{
    "two singleton holders", "member event out of order", "topic gap or disorder",
    "call failed or hung", "cluster did not settle"};

/// The cluster's part of the ledger.
struct ClusterBooks {
  void count(ClusterWork what, std::uint64_t more = 1) {
    work.at(static_cast<std::size_t>(what)) += more;
  }

  /// Counts it, and prints the first few.
  void report(ClusterFault fault, std::uint32_t life, std::string_view details);

  std::array<std::atomic<std::uint32_t>, node_count> lives;  ///< The current one of each node.
  std::atomic<std::uint64_t> highest_fencing_number;
  std::array<std::atomic<std::uint64_t>, cluster_work_names.size()> work;
  std::array<std::atomic<std::uint64_t>, cluster_fault_names.size()> faults;
};

}  // namespace ferry::soak
