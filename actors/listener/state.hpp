#pragma once

#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "actors/worker/state.hpp"
#include "core/os/socket.hpp"

namespace ferry::detail {

struct IncomingConnection;

/// The state of a listener actor. The socket and the unfinished handshakes end when the actor
/// exits. The address, the handlers and the connections that wait for `accept` survive a restart.
/// Calls are for the loop's thread unless they say otherwise.
class ListenerState final : public std::enable_shared_from_this<ListenerState>, FdWatch {
 public:
  /// What to do with an incoming connection. If `on_request` is set, it accepts or rejects each
  /// one. Otherwise the connection is accepted and given to `handler`, or without a handler is
  /// queued for `accept`.
  struct AcceptOptions {
    Function<void(Endpoint)> handler;
    Function<void(ConnectionRequest)> on_request;
    /// For the listener of a worker address, the secret that a peer must present. Otherwise zeros.
    Nonce address_secret{};
  };

  static Task<Result<Listener>> listen(std::shared_ptr<WorkerState> worker, std::string address,
                                       AcceptOptions options);
  ListenerState(std::shared_ptr<WorkerState> worker, AcceptOptions options);

  // The calls in this group, up to `is_held`, work from any thread.
  [[nodiscard]] Listener handle() { return Access::make<Listener>(shared_from_this()); }
  void add_handle() noexcept { ++handles_; }
  void drop_handle() noexcept;
  [[nodiscard]] Loop& loop() const noexcept { return worker_->loop(); }
  [[nodiscard]] const ActorRef& actor() const noexcept { return actor_; }
  [[nodiscard]] const std::string& address_text() const noexcept { return address_text_; }
  [[nodiscard]] bool is_open() const noexcept { return open_; }
  /// Whether Ferry opened this listener for a worker address, rather than the application.
  [[nodiscard]] bool serves_worker_address() const noexcept { return serves_worker_address_; }
  /// Whether the application opened this listener and still holds it open.
  [[nodiscard]] bool is_held() const noexcept {
    return handles_ > 0 && open_ && !serves_worker_address_;
  }

  void accept(Pending<Endpoint>& done);

  /// Takes back a connection that was given to an `accept` whose future was dropped.
  void put_back(Endpoint endpoint);
  void close(Pending<void>& done);

 private:
  friend class ListenerActor;

  /// Called at the start and at the exit of each actor.
  Result<void> open_socket();
  void close_socket();
  /// Called when the actor has exited and will not be restarted.
  void on_gone();

  std::size_t on_events(std::uint32_t events) noexcept override;
  bool is_full();
  void begin_handshake(Fd socket, const std::string& peer_address);
  Task<Result<void>> receive(Fd socket, std::string peer_address);
  Task<Result<void>> receive_observer(std::shared_ptr<IncomingConnection> incoming);
  void hand_out(Endpoint endpoint);
  void stop();
  [[nodiscard]] Error closed_error() const;

  const std::shared_ptr<WorkerState> worker_;
  const bool serves_worker_address_;
  ActorRef actor_;
  std::atomic<bool> open_{true};
  bool stop_requested_ = false;    ///< If so, the actor is not restarted.
  std::optional<Error> given_up_;  ///< Why the supervisor stopped restarting the actor.

  SocketAddress address_;
  std::string address_text_;  ///< Fixed once the socket has first been opened.
  std::optional<ServerSocket> socket_;
  Alarm resume_accepting_;
  bool accept_failing_ = false;
  bool was_full_ = false;
  std::map<std::uint64_t, Future<void>> handshakes_;
  std::uint64_t last_handshake_ = 0;

  AcceptOptions options_;
  std::deque<Endpoint> unaccepted_;
  List<Pending<Endpoint>> accepts_;
  List<Pending<void>> closers_;
  std::atomic<std::size_t> handles_{0};
};

}  // namespace ferry::detail
