#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string_view>
#include <type_traits>
#include <utility>

#include "ferry/callback.hpp"
#include "ferry/config.hpp"
#include "ferry/detail/function.hpp"
#include "ferry/detail/spawn.hpp"
#include "ferry/endpoint.hpp"
#include "ferry/listener.hpp"
#include "ferry/probed.hpp"

namespace ferry {

namespace detail {
class WorkerState;
}

enum class Direction : std::uint8_t { send, receive };

/// One event loop, with its listeners, endpoints and tasks. It lives until it is closed, its
/// context shuts down or, for a local worker, its thread ends. Calls work from any thread unless
/// they say otherwise.
class Worker {
 public:
  Worker(Worker&&) noexcept = default;
  Worker& operator=(Worker&&) noexcept = default;

  [[nodiscard]] Worker clone() const;

  /// Listens on "host:port", "[v6]:port" or "unix:/path". Port 0 picks a free one. Connections
  /// wait for `Listener::accept`.
  Future<Listener> listen(std::string_view address) const;

  /// The same, calling `handler(Endpoint)` on the worker for each connection. If it returns a
  /// `Task`, that is spawned, and `handler` is kept alive for it.
  template <std::invocable<Endpoint> Handler>
    requires(std::is_void_v<std::invoke_result_t<Handler&, Endpoint>> ||
             detail::TaskFunction<Handler, Endpoint>)
  Future<Listener> listen(std::string_view address, Handler handler) const {
    if constexpr (std::is_void_v<std::invoke_result_t<Handler&, Endpoint>>) {
      return listen_with(address, std::move(handler));
    } else {
      auto serve = [shared = std::make_shared<Handler>(std::move(handler))](Endpoint&& peer) {
        return (*shared)(std::move(peer));
      };
      return listen_with(address, [serve](Endpoint peer) {
        const Worker worker = peer.worker();
        worker.spawn(serve, std::move(peer)).detach();
      });
    }
  }

  /// Connects over the best link that both sides can use, within `connect_timeout`.
  Future<Endpoint> connect(std::string_view address) const;

  /// As on `Endpoint`, from any of this worker's peers. A peer's ending fails one of these only if
  /// it had matched a message of that peer.
  Future<From<Message>> recv(const TagPattern& pattern) const;
  Future<From<Filled>, RecvError> recv_into(const TagPattern& pattern, Buffer buffer) const;
  Future<From<Filled>, RecvError> recv_exact(const TagPattern& pattern, Buffer buffer) const;
  Future<Probed> probe(const TagPattern& pattern) const;

  /// Runs the task `function(args...)` on the worker, and keeps both alive until it ends. A
  /// `Task<T>` or a `Task<Result<T>>` gives a `Future<T>`. Cancelling destroys the task where it
  /// next waits, which drops the futures that it holds.
  template <class F, class... Args>
    requires detail::TaskFunction<F, Args...>
  auto spawn(F function, Args... args) const {
    return detail::spawn(executor(), std::move(function), std::move(args)...);
  }

  template <class T>
  auto spawn(Task<T> task) const {
    return spawn([](Task<T> made) { return made; }, std::move(task));
  }

  /// `spawn`, then `wait`.
  template <class... Args>
  auto block_on(Args... args) const {
    return spawn(std::move(args)...).wait();
  }

  Future<void> sleep(Duration span) const;

  /// Calls `callback` once, in a later turn. It never runs if the worker stops first.
  Callback post(detail::Function<void()> callback) const;

  /// Calls `callback` in every turn until it is removed or throws. It returns whether it did any
  /// work; if it did none, the worker may go to sleep.
  Callback each_turn(detail::Function<bool()> callback) const;

  /// Runs one turn of a local worker, on its own thread, without blocking. Returns the amount of
  /// work done, which is 0 when there was none.
  Result<std::size_t> progress() const;

  /// For a local worker in another event loop: a descriptor that is readable whenever `progress`
  /// has work. Call this on the worker's thread. Do not read or close the descriptor.
  Result<int> event_fd() const;

  void set_idle_mode(IdleMode mode) const;

  /// Switches sending or receiving off or on for every link of one transport. Operations wait
  /// meanwhile, in order, and lost peers are still noticed.
  Future<void> set_progress(std::string_view transport, Direction direction, bool enabled) const;

  /// Closes the worker's endpoints and listeners, fails what is pending and destroys its tasks.
  Future<void> close() &&;

  friend bool operator==(const Worker&, const Worker&) = default;

 private:
  friend detail::Access;
  explicit Worker(std::shared_ptr<detail::WorkerState> state) noexcept : state_(std::move(state)) {}

  [[nodiscard]] detail::Executor& executor() const noexcept;
  Future<Listener> listen_with(std::string_view address,
                               detail::Function<void(Endpoint)> handler) const;

  std::shared_ptr<detail::WorkerState> state_;
};

}  // namespace ferry
