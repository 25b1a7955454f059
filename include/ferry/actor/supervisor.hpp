#pragma once

#include "ferry/actor/remote.hpp"
#include "ferry/actor/spawn.hpp"

// Supervisors for the application's actors, local or remote. Every call works from any thread.

namespace ferry {

/// Which children are restarted with one that has exited.
enum class Strategy : std::uint8_t {
  one_for_one,   ///< None.
  one_for_all,   ///< All.
  rest_for_one,  ///< Those that were added after it.
};

/// Whether a child that has exited is started again.
enum class Restart : std::uint8_t {
  permanent,  ///< Always.
  transient,  ///< Unless it exited normally or with `user_shutdown`.
  temporary,  ///< Never, not even with its siblings.
};

/// A pause that doubles from `first` up to `most`.
struct Backoff {
  Duration first = std::chrono::milliseconds(10);
  Duration most = std::chrono::seconds(5);
};

namespace detail {

struct Started {
  Started(caf::actor its_actor, Interface its_interface)
      : actor(std::move(its_actor)), interface(its_interface) {}

  caf::actor actor;
  Interface interface;
};

template <class T>
inline constexpr bool is_future = false;
template <class T, class E>
inline constexpr bool is_future<Future<T, E>> = true;

template <class Handle>
Result<Started> started_by(const Handle& actor) {
  if (!actor) return Error(Errc::invalid_argument, "its start function gave a null handle");
  return Started(caf::actor_cast<caf::actor>(actor), interface_of<Handle>);
}
template <class Handle, class E>
Result<Started> started_by(const Result<Handle, E>& outcome) {
  if (!outcome) return Error(outcome.error());
  return started_by(*outcome);
}

}  // namespace detail

/// A function that makes a child's actor, on the supervisor's worker. It returns the handle: as it
/// is, in a `Result`, or from a `Future` or a `Task`.
class Start {
 public:
  Start() = default;

  template <std::invocable F>
  Start(F function)
      : state_([shared = std::make_shared<F>(std::move(function))] { return run(shared); }) {}

 private:
  friend detail::Access;

  template <class F>
  static Task<Result<detail::Started>> run(std::shared_ptr<F> function) {
    auto made = (*function)();
    if constexpr (detail::is_future<decltype(made)> || detail::is_task<decltype(made)>) {
      const auto outcome = co_await std::move(made);
      co_return detail::started_by(outcome);
    } else {
      co_return detail::started_by(made);
    }
  }

  std::function<Task<Result<detail::Started>>()> state_;
};

struct ChildSpec {
  std::string name = {};  ///< No two children of a supervisor have the same.
  Start start = {};
  Restart restart = Restart::permanent;

  /// How long it has from `user_shutdown` until it is killed.
  Duration stop_deadline = std::chrono::seconds(5);

  /// If not empty, each incarnation is published under this name, on the supervisor's node.
  std::string publish_as = {};
};

struct SupervisorSpec {
  Strategy strategy = Strategy::one_for_one;

  /// If there are more than `max_restarts` restarts within `period`, the supervisor stops all
  /// children and exits with an error. A start that fails counts too. One cause counts once: a
  /// child's exit with the siblings that restart with it, or a lost node with all its children.
  std::size_t max_restarts = 5;
  Duration period = std::chrono::seconds(10);

  /// The pause before a restart, doubled for each earlier one of that child within the period.
  Backoff backoff = {};

  /// They start in this order, each after the one before it has started, and stop in reverse.
  std::vector<ChildSpec> children = {};
};

/// Spawns a supervisor on `worker`, and is done when all its children have started. If one cannot
/// start, or the future is cancelled, those that have started are stopped. The supervisor stops
/// gracefully on an exit message with `user_shutdown`, or when its worker stops. It can be the
/// child of another supervisor.
Future<caf::actor> spawn_supervisor(const Worker& worker, SupervisorSpec spec);

/// Gives the child's first incarnation. If that cannot start, the child is not added. For this and
/// `remove_child`, cancelling ends only the wait.
Future<caf::actor> add_child(const Worker& worker, const caf::actor& supervisor, ChildSpec child);

/// Done when the child has stopped. An unknown name is `not_found`.
Future<void> remove_child(const Worker& worker, const caf::actor& supervisor,
                          std::string_view name);

Future<std::vector<Child>> children_of(const Worker& worker, const caf::actor& supervisor);

/// Spawns an actor that keeps a connection to `address`, and dials again when it ends. Between
/// dials it pauses for between half and all of the current back-off. `observer` gets `(up_atom,
/// Cell<Endpoint>)` for each new connection, and `(down_atom, caf::error)` once when that ends or
/// the first dial fails. No message is ever resent.
///
/// The actor exits when its observer does or if the address is invalid, and then closes the
/// connection.
Result<caf::actor> spawn_connection(const Worker& worker, std::string_view address,
                                    const caf::actor& observer, const Backoff& backoff = {});

}  // namespace ferry
