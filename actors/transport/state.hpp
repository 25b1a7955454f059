#pragma once

#include <memory>
#include <optional>
#include <string_view>

#include "actors/supervision/actor_ref.hpp"
#include "ferry/worker.hpp"
#include "transports/transport.hpp"

namespace ferry::detail {

class WorkerState;

/// The state of a transport actor: one worker's `Transport` for tcp, shm, verbs or cuda. This
/// object lasts as long as the worker. The transport starts with each new actor, and stops when
/// that actor exits. Calls are for the worker's thread.
class TransportState : Immovable {
 public:
  enum class Role : std::uint8_t { dialler, acceptor };

  TransportState(WorkerState& worker, std::string_view name, std::shared_ptr<Transport> transport);

  [[nodiscard]] std::string_view name() const noexcept { return name_; }

  /// False for cuda, which carries payloads beside a link and sets up no connection.
  [[nodiscard]] bool makes_links() const noexcept { return links_ != nullptr; }

  /// False while the transport waits for a restart, and permanently once its supervisor has given
  /// up.
  [[nodiscard]] bool is_running() const noexcept { return running_; }
  [[nodiscard]] bool is_given_up() const noexcept { return given_up_; }
  /// Why the transport is not running, as text for an error.
  [[nodiscard]] const std::string& why_down() const noexcept { return why_down_; }

  /// Whether the actor's last exit made the endpoints that use this transport unusable.
  [[nodiscard]] bool has_lost_its_links() const noexcept { return links_lost_; }

  /// Whether sending and receiving are enabled on this transport's links.
  [[nodiscard]] Progress progress() const noexcept { return progress_; }
  void set_enabled(Direction direction, bool enabled) noexcept {
    (direction == Direction::send ? progress_.send : progress_.receive) = enabled;
  }

  /// Runs one side of setting up a link; see `LinkTransport`. Fails with `closed` if the transport
  /// loses its links in the meantime.
  Task<LinkResult> make_link(SetupChannel& channel, Role role);

  std::shared_ptr<rails::Connector> rail_connector(Link& link) {
    return links_->rail_connector(link);
  }

  [[nodiscard]] TransportStatus describe() const;

 private:
  friend class TransportActor;

  Result<void> start();
  void on_failure(const TransportFailure& failure);
  void on_actor_exit(const Error& reason);
  void on_given_up(const Error& cause);

  WorkerState& worker_;
  std::string_view name_;
  std::shared_ptr<Transport> transport_;
  LinkTransport* links_;  ///< `transport_` if it makes links, else null.
  ActorRef actor_;
  Progress progress_;

  bool running_ = false;
  bool links_lost_ = false;
  std::optional<TransportFailure> failure_;  ///< The failure that is ending the current actor.
  bool given_up_ = false;
  std::string why_down_;

  std::uint64_t starts_ = 0;
  std::uint64_t times_links_lost_ = 0;
  std::uint64_t links_made_ = 0;
};

}  // namespace ferry::detail
