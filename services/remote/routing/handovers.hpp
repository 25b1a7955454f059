#pragma once

#include <map>
#include <mutex>

#include "services/remote/after_unlock.hpp"
#include "services/remote/route/import.hpp"

namespace ferry::detail {

class Node;

/// Keeps one actor's messages in order when they change their route: the sending side. A *handover*
/// lasts until the receiving node confirms that the old route has delivered them, or that route
/// fails. The receiving side is `ReorderBuffer`. Every call works from any thread.
class Handovers {
 public:
  explicit Handovers(Node& node) noexcept : node_(node) {}

  /// Queues an end marker of `sender` on `from`, and a start marker on `to`. Call it under the
  /// proxy's lock. With `report_loss`, the proxy's monitors fire if `from` fails first.
  void begin(const caf::strong_actor_ptr& sender, const std::shared_ptr<Import>& from,
             const std::shared_ptr<Import>& to, bool report_loss, AfterUnlock& after);

  /// A token for a `drain` packet on `route`. `on_end` is called when the peer has answered it, or
  /// the route has ended.
  std::uint64_t expect_drained(const std::shared_ptr<Route>& route, Function<void()> on_end);

  void on_drained(std::uint64_t token);
  void on_route_ended(const Route& route);
  /// The peer of `route` no longer relays to that actor. Unless `lost`, the actor has exited.
  void on_relay_ended(const Route& route, const ActorKey& key, bool lost);

  [[nodiscard]] bool uses(const Route& route, const ActorKey& key) const;

 private:
  enum class Outcome : std::uint8_t { drained, lost, actor_exited, new_route_ended };

  struct Entry {
    std::shared_ptr<Route> from;
    ActorKey key;
    std::shared_ptr<Route> to;
    Function<void(Outcome)> on_end;
  };

  void add(std::uint64_t token, Entry entry);
  template <class Predicate>
  void end_each(Outcome outcome, Predicate predicate);
  void append_marker(Import& way, const caf::strong_actor_ptr& sender, bool is_end,
                     std::uint64_t token, AfterUnlock& after);
  void replace_end_marker(Import& way, std::uint64_t token);

  Node& node_;
  mutable std::mutex mutex_;
  std::map<std::uint64_t, Entry> entries_;
};

}  // namespace ferry::detail
