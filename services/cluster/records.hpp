#pragma once

#include <optional>
#include <set>

#include "ferry/cluster.hpp"
#include "services/cluster/mirror.hpp"

// The keys that a cluster keeps in its directory, and the form of their values. A reader ignores
// what follows the fields that it knows, and a key whose value it cannot read.

namespace ferry::detail {

inline constexpr std::string_view members_prefix = "members/";
inline constexpr std::string_view names_prefix = "names/";

/// The member that has "locks/NAME" may run the singleton NAME.
inline constexpr std::string_view locks_prefix = "locks/";
inline constexpr std::string_view offers_prefix = "offers/";

/// A member writes a number here, and has caught up when its mirror shows it.
inline constexpr std::string_view catch_up_prefix = "marks/caught-up/";

/// A member that has ever dropped a key holds this one, and registers it last. After a restart of
/// the directory it tells the others that the keys which they still keep will not come back.
inline constexpr std::string_view complete_prefix = "marks/complete/";

inline std::string key_of(std::string_view prefix, std::string_view name) {
  return std::string(prefix).append(name);
}

/// The start of the keys of the members that offer to host a singleton. Their names follow.
std::string offers_of(std::string_view singleton);

struct MemberRecord {
  std::string address;  ///< The text of its `WorkerAddress`.
  std::string network;  ///< Its `own_network`.
  Labels labels;
  caf::actor_id agent = 0;
  Nanoseconds lease{};
  bool fast_failover = false;
  bool has_left = false;
};

struct NameRecord {
  caf::node_id node;
  caf::actor_id actor = 0;
  std::uint64_t fencing_number = 0;  ///< 0 unless it is a singleton.
  std::set<std::string> interface;
};

/// What the directory stores: the owner, and then the value.
std::string with_owner(const caf::node_id& owner, std::string_view value);
std::optional<Record> read_record(const Directory::Entry& entry);

std::string encode(const MemberRecord& member);
std::optional<MemberRecord> read_member(std::string_view value);

std::string encode(const NameRecord& name);
std::optional<NameRecord> read_name(std::string_view value);

}  // namespace ferry::detail
