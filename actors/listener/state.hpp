#pragma once

#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "actors/worker/state.hpp"
#include "core/os/socket.hpp"

namespace ferry::detail {

/// A listener across the lives of its actors. Each life has the socket and the handshakes under
/// way; the address, the handler and the connections that wait for `accept` stay. Calls are for
/// the loop's thread unless they say otherwise.
class ListenerState final : public std::enable_shared_from_this<ListenerState>, FdWatch {
 public:
  /// What becomes of a connection. With neither function, it waits for `accept`.
  struct Reception {
    Function<void(Endpoint)> handler;
    Function<void(ConnectionRequest)> screen;
    Nonce door{};  ///< Not zeros: it is behind a worker address, and not the application's.
  };

  static Task<Result<Listener>> listen(std::shared_ptr<WorkerState> worker, std::string address,
                                       Reception reception);
  ListenerState(std::shared_ptr<WorkerState> its_worker, const SocketAddress& address);

  // Any thread.
  [[nodiscard]] Listener handle() { return Access::make<Listener>(shared_from_this()); }
  void add_handle() noexcept { ++handles_; }
  void drop_handle() noexcept;

  [[nodiscard]] bool is_held() const noexcept { return handles_ > 0 && open; }

  void accept(Pending<Endpoint>& done);

  /// Takes back a connection whose `accept` was dropped.
  void put_back(Endpoint endpoint);
  void close(Pending<void>& done);

  /// The start and the end of one life, and the end of the last.
  Result<void> open_socket();
  void close_socket();
  void on_gone();

  const std::shared_ptr<WorkerState> worker;
  Loop& loop;
  std::string address_text;  ///< Fixed before there is a handle.
  ActorRef actor;
  std::atomic<bool> open{true};
  bool stop_requested = false;    ///< It is then not restarted.
  std::optional<Error> given_up;  ///< Why its supervisor no longer restarts it.

 private:
  std::size_t on_events(std::uint32_t events) noexcept override;
  bool is_full();
  void begin_handshake(Fd socket, const std::string& peer_address);
  Task<Result<void>> receive(Fd socket, std::string peer_address);
  void hand_out(Endpoint endpoint);
  void stop();
  [[nodiscard]] Error closed_error() const;

  SocketAddress address_;
  std::optional<ServerSocket> socket_;
  Alarm resume_accepting_;
  bool accept_failing_ = false;
  bool was_full_ = false;
  std::map<std::uint64_t, Future<void>> handshakes_;
  std::uint64_t last_handshake_ = 0;

  Reception reception_;
  std::deque<Endpoint> unaccepted_;
  List<Pending<Endpoint>> accepts_;
  List<Pending<void>> closers_;
  std::atomic<std::size_t> handles_{0};
};

}  // namespace ferry::detail
