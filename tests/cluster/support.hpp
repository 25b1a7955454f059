#pragma once

#include <ferry/cluster.hpp>

#include "tests/support/own_loopback.hpp"
#include "tests/support/testing.hpp"
// After doctest, so that it can print error codes.
#include <ferry/testing.hpp>

// What the cluster's tests share.

namespace ferry::testing {

using Member = ferry::Cluster;
using Doubler = TypedActor<caf::result<std::int32_t>(std::int32_t)>;

/// Longer than any test, so that a member can go only by leaving or by being found dead.
inline constexpr std::chrono::minutes endless_lease{10};

/// For tests in which a lease runs out. The members that must stay get `endless_lease`.
inline constexpr std::chrono::milliseconds short_lease{500};

/// Answers `get_atom` with `number`, and a number with the same.
caf::behavior keeper(caf::event_based_actor* self, std::int32_t number);
Doubler::behavior_type doubler(std::int32_t unused);

/// A context in which other nodes can spawn "keeper" and "doubler".
Result<Context> make_member_context(const Config& config = {});

/// Nodes in this process. Node 0 hosts the directory, and the member of node 1 is named "1".
struct Nodes {
  explicit Nodes(std::size_t members);

  [[nodiscard]] ClusterOptions options(std::size_t node, Duration lease = endless_lease) const;
  [[nodiscard]] Member join(std::size_t node, Duration lease = endless_lease,
                            Labels labels = {}) const;
  [[nodiscard]] caf::actor spawn_keeper(std::size_t node, std::int32_t number) const;
  [[nodiscard]] std::int32_t ask(std::size_t node, const caf::actor& actor) const;

  void stop_directory();
  void start_directory();

  Cluster kit;
  std::optional<Listener> directory;
  std::string address = own_loopback();
};

/// The next event, as in "joined 2".
std::string next_event(const MemberEvents& events);
void await_event(const MemberEvents& events, const std::string& wanted);
std::string names_of(const std::vector<MemberInfo>& members);

/// Done when the actor exits or is lost.
Future<void> end_of(const Worker& worker, const caf::actor& watched);
void stop(const caf::actor& actor);

/// Tries again while the request fails, as it does while a name moves.
template <class T, class... Args>
T ask_until_answered(const NameRef<>& name, const Args&... args) {
  for (;;) {
    if (auto answer = name.request<T>(args...).wait()) return *answer;
  }
}

}  // namespace ferry::testing

// CAF 1 lets other nodes spawn a typed actor only if its handle has a type id.
// NOLINTBEGIN(readability-identifier-naming)
CAF_BEGIN_TYPE_ID_BLOCK(cluster_tests, caf::first_custom_type_id)
CAF_ADD_TYPE_ID(cluster_tests, (ferry::testing::Doubler))
CAF_END_TYPE_ID_BLOCK(cluster_tests)
// NOLINTEND(readability-identifier-naming)
