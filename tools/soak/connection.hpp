#pragma once

#include <ferry/ferry.hpp>

#include "tools/soak/ledger.hpp"

// What the two sides of a connection agree on.

namespace ferry::soak {

inline constexpr Tag call_id = "call";
inline constexpr Tag callback_id = "callback";
inline constexpr Tag message_id = "message";

constexpr Tag tag_of(Flow flow) { return message_id.in(Channel(static_cast<std::uint32_t>(flow))); }

inline std::string actor_name(std::uint32_t entry, Flow flow) {
  return std::to_string(entry) + " " + std::string(flow_names.at(static_cast<std::size_t>(flow)));
}

/// A region has a counter for each message, and then room for one message.
inline constexpr std::size_t region_data_offset = std::size_t{8} * most_messages;
inline constexpr std::size_t region_size = region_data_offset + (std::size_t{128} << 10);

/// One side's view of a connection.
struct Connection {
  Connection(Ledger& its_ledger, std::uint32_t its_index, Endpoint its_peer)
      : ledger(its_ledger),
        index(its_index),
        entry(its_ledger.entries.at(its_index)),
        worker(its_peer.worker()),
        peer(std::move(its_peer)) {}

  /// Forms a group of the two sides, and goes on with the group's own connection.
  Task<Result<void>> move_to_group(int rank, std::vector<WorkerAddress> addresses) {
    const GroupOptions options{std::chrono::seconds(3)};
    auto forming = Group::from_addresses(worker, rank, std::move(addresses), options);
    FERRY_CO_TRY(Group formed, co_await std::move(forming));
    FERRY_CO_TRY(peer, co_await formed.endpoint(1 - rank));
    group = std::move(formed);
    co_return {};
  }

  Ledger& ledger;
  std::uint32_t index;
  Entry& entry;
  Worker worker;
  Endpoint peer;
  std::optional<Group> group;
};

}  // namespace ferry::soak
