#include "services/cluster/topics/keys.hpp"

#include <charconv>
#include <sstream>

namespace ferry::detail {
namespace {

std::optional<TopicKeys::Listing> listing_in(const Record& record) {
  TopicKeys::Listing listing{record.owner, 0, {}};
  Demand& demand = listing.demand;
  std::istringstream fields(record.value);
  fields.imbue(std::locale::classic());
  if (fields >> listing.actor >> demand.version >> demand.holds >> demand.events >> demand.bytes)
    return listing;
  return std::nullopt;
}

}  // namespace

// A name may have slashes, so its length comes first: "topics/4/news/s/NODE".
TopicKeys::TopicKeys(ClusterState& cluster, std::string_view name)
    : cluster_(cluster), prefix_(fmt::format("{}{}/{}/", prefix, name.size(), name)) {}

std::string_view TopicKeys::topic_of(std::string_view key) noexcept {
  key.remove_prefix(std::min(prefix.size(), key.size()));
  const std::size_t slash = key.find('/');
  std::size_t size = 0;
  if (slash == std::string_view::npos ||
      std::from_chars(&key.front(), &key[slash], size).ec != std::errc())
    return {};
  return key.substr(slash + 1, size);
}

std::string TopicKeys::prefix_of(Role role) const {
  return prefix_ + static_cast<char>(role) + '/';
}

std::string TopicKeys::key_of(Role role, const caf::node_id& node) const {
  return prefix_of(role) + caf::to_string(node);
}

void TopicKeys::hold(Role role, caf::actor_id actor, const Demand& demand) const {
  ignore(cluster_.hold(key_of(role, cluster_.self().node),
                       fmt::format("{} {} {:d} {} {}", actor, demand.version, demand.holds,
                                   demand.events, demand.bytes)));
}

void TopicKeys::drop(Role role) const { ignore(cluster_.drop(key_of(role, cluster_.self().node))); }

std::vector<TopicKeys::Listing> TopicKeys::list(Role role) const {
  std::vector<Listing> listings;
  for (const Record* record : cluster_.mirror().under(prefix_of(role))) {
    if (auto listing = listing_in(*record)) listings.push_back(std::move(*listing));
  }
  return listings;
}

std::optional<TopicKeys::Listing> TopicKeys::find(Role role,
                                                  const caf::strong_actor_ptr& actor) const {
  const Record* record = cluster_.mirror().find(key_of(role, actor->node()));
  auto listing = record != nullptr ? listing_in(*record) : std::nullopt;
  return listing && listing->actor == actor->id() ? listing : std::nullopt;
}

}  // namespace ferry::detail
