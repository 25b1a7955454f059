#pragma once

#include <memory>
#include <set>
#include <unordered_map>

#include "core/config/settings.hpp"
#include "services/remote/packet.hpp"

namespace ferry::detail {

class Route;

/// Finds the address of a node whose handles are relayed, by asking along the relays until the
/// question reaches that node. Nothing waits for the answer, and the question is repeated while the
/// handles stay relayed. It is for the route's thread.
class Locator {
 public:
  explicit Locator(Route& route) noexcept : route_(route) {}

  /// For a node that this route's peer relays to.
  void seek_direct_route(const caf::node_id& node);

  void on_locate(const Packet& packet);
  void on_located(const Packet& packet);

  /// Forgets questions that have had no answer for a while.
  void sweep();

 private:
  /// Who on the way of an answer has `encrypt` on. A direct connection must not be in the clear
  /// where the relayed one was not.
  enum class Encrypts : std::uint8_t { nobody, a_relay, the_node };

  struct Question {
    bool is_own = false;
    std::set<std::weak_ptr<Route>, std::owner_less<>> askers;
    int sweeps = 0;
  };

  void answer_for_this_node();
  void tell_address(const caf::node_id& node, const std::string& address, Encrypts encrypts);
  [[nodiscard]] const Settings& settings() const noexcept;

  Route& route_;
  std::unordered_map<caf::node_id, Question> questions_;
};

}  // namespace ferry::detail
