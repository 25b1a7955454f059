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
#include "ferry/connection_request.hpp"
#include "ferry/detail/function.hpp"
#include "ferry/detail/handler.hpp"
#include "ferry/detail/spawn.hpp"
#include "ferry/endpoint.hpp"
#include "ferry/listener.hpp"
#include "ferry/probe.hpp"
#include "ferry/region.hpp"
#include "ferry/worker_address.hpp"

// `Worker`, an event loop with its connections and tasks. docs/workers.md is the guide.

namespace ferry {

namespace detail {

class WorkerState;

template <class F, class Argument>
concept ConnectionHandler =
    std::is_void_v<std::invoke_result_t<F&, Argument>> || TaskFunction<F, Argument>;

}  // namespace detail

/// What becomes of a handler whose caller no longer waits.
enum class OnCancel : std::uint8_t { go_on, stop };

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
  /// wait for `Listener::accept`. Beyond loopback it needs the `secret` option. Cancelling, if it
  /// wins, leaves nothing listening.
  Future<Listener> listen(std::string_view address) const;

  /// The same, calling `handler(Endpoint)` on the worker for each connection. If it returns a
  /// `Task`, that is spawned, and `handler` is kept alive for it. Dropping the endpoint closes it:
  /// for a peer that only uses actors and handlers, `detach` it.
  template <detail::ConnectionHandler<Endpoint> Handler>
  Future<Listener> listen(std::string_view address, Handler handler) const {
    return listen_with(address, on_this_worker<Endpoint>(std::move(handler)), {});
  }

  /// The same, with a `handler(ConnectionRequest)` that accepts or rejects each connection.
  template <class Handler>
    requires(!std::invocable<Handler&, Endpoint> &&
             detail::ConnectionHandler<Handler, ConnectionRequest>)
  Future<Listener> listen(std::string_view address, Handler handler) const {
    return listen_with(address, {}, on_this_worker<ConnectionRequest>(std::move(handler)));
  }

  /// An address by which peers can connect with no listener. The worker keeps their connections
  /// open, and they appear as the senders of messages. The `worker_host` option decides who can
  /// reach it.
  Future<WorkerAddress> address() const;

  /// Connects over the best link that both sides can use, within `connect_timeout`. A listener that
  /// screens its connections sees the `greeting`, of up to `max_greeting_size` bytes. Cancelling
  /// hangs up, and the peer may have accepted the connection by then.
  Future<Endpoint> connect(std::string_view address, ByteSpan greeting = {}) const;
  Future<Endpoint> connect(const WorkerAddress& address) const;

  /// As on `Endpoint`, from any of this worker's peers. When a connection ends, one of these fails
  /// only if it had matched a message from that peer.
  Future<From<Message>> recv(const TagPattern& pattern) const;
  Future<From<Filled>, RecvError> recv_into(const TagPattern& pattern, Buffer buffer) const;
  Future<From<Filled>, RecvError> recv_exact(const TagPattern& pattern, Buffer buffer) const;
  Future<From<Frames>> recv_frames(const TagPattern& pattern) const;
  Future<From<Tensor>> recv_tensor(Tag name, std::optional<ElementType> type = {},
                                   std::optional<Device> device = {}) const;
  Future<Probe> probe(const TagPattern& pattern) const;

  /// `Endpoint::discard` for every peer, also for those that have left.
  Future<std::uint64_t> discard(const TagPattern& pattern) const;

  Future<ActiveMessage> am_recv(const TagPattern& id) const;
  Future<ActiveProbe> am_probe(const TagPattern& id) const;

  /// Calls `handler(ActiveMessage&&)` on the worker for each active message with this id, including
  /// those that are already waiting. It replaces any earlier handler. One peer's messages start
  /// their handlers in send order. If the handler returns a `Task`, that is spawned. A `Buffer` or
  /// `Bytes` that it returns is the reply to a call, and an error or an exception fails only that
  /// message.
  template <detail::HandlerOf<ActiveMessage> Handler>
  void on_am(Tag id, Handler handler) const {
    set_handler(id,
                std::make_shared<detail::HandlerFor<ActiveMessage, Handler>>(std::move(handler)),
                false);
  }

  /// The same. With `OnCancel::stop`, the task is cancelled when its caller cancels or drops the
  /// call, times out or is lost, and a call that has not started by then never starts.
  template <detail::HandlerOf<ActiveMessage> Handler>
  void on_am(Tag id, Handler handler, OnCancel on_cancel) const {
    auto wrapped = std::make_shared<detail::HandlerFor<ActiveMessage, Handler>>(std::move(handler));
    wrapped->cancellable = on_cancel == OnCancel::stop;
    set_handler(id, std::move(wrapped), false);
  }

  /// Makes `handler` answer the calls of `method`, in place of any earlier handler of that name.
  /// method.hpp says what a handler takes and returns.
  template <class Request, class Reply, class Handler>
  void serve(const Method<Request, Reply>& method, Handler handler) const;

  /// The same as `on_am` with an `ActiveProbe`, before a large payload has left its sender.
  template <detail::HandlerOf<ActiveProbe> Handler>
  void on_am_probe(Tag id, Handler handler) const {
    set_handler(id, std::make_shared<detail::HandlerFor<ActiveProbe, Handler>>(std::move(handler)),
                true);
  }

  /// Later messages wait for `am_recv`. One that is being fetched still goes to the handler.
  void remove_am_handler(Tag id) const { set_handler(id, nullptr, false); }

  /// Sets where payloads are received. A worker has one allocator for the CPU and one for a GPU,
  /// and `{}` removes one. The CPU's takes the payloads of active messages. The GPU's takes active
  /// messages, frames, tensors and buffers in actor messages that the sender had on a GPU. With no
  /// allocator, payloads arrive in Ferry's host memory.
  ///
  /// If the allocator fails, a receive fails and its message stays receivable, and a message for a
  /// handler is rejected.
  void set_allocator(Allocator allocator, Device device = {}) const;

  /// A buffer that a peer on this host takes over with no copy, when its only owner sends it. Its
  /// contents are unspecified. It is heap memory if it has 64 KiB or less, or the worker's
  /// `shared_pool_size` is used up.
  Result<Buffer> allocate_buffer(std::size_t size) const;

  /// A zeroed region that peers on this host reach by loads and stores. It uses one file
  /// descriptor.
  Result<Region> allocate_region(std::size_t size) const;

  /// Makes a region of the application's memory. This worker carries out the peers' accesses,
  /// unless an RDMA adapter or a GPU can.
  [[nodiscard]] Region expose(Buffer memory) const;

  /// `flush` and `fence` on each endpoint that is open and not closing. They fail with the first
  /// error among those.
  Future<void> flush() const;
  Future<void> fence() const;

  /// Copies `source` into `target`, which must have its size, between any two kinds of memory.
  /// It can be cancelled unless a GPU has begun to write, and `target` may then be partly written.
  Future<Buffer, RecvError> copy(Bytes source, Buffer target) const;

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

  /// `spawn`, then `wait`. In code that a worker is running it is `would_deadlock`, and starts
  /// nothing.
  template <class... Args>
  auto block_on(Args... args) const {
    using Outcome = decltype(spawn(std::move(args)...).wait());
    if (detail::Executor::inside_any())
      return Outcome(typename Outcome::ErrorType(detail::would_deadlock_error()));
    return spawn(std::move(args)...).wait();
  }

  /// Done after `span`. It can always be cancelled.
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

  /// Overrides the `progress` option for this worker.
  void set_idle_mode(IdleMode mode) const;

  /// Switches sending or receiving off or on for every link of one transport. Operations wait
  /// meanwhile, in order, and lost peers are still noticed.
  Future<void> set_transport_enabled(std::string_view transport, Direction direction,
                                     bool enabled) const;

  /// Closes the worker's endpoints and listeners, fails what is pending and destroys its tasks.
  Future<void> close() &&;

  /// Differs from the id of every other worker and endpoint.
  [[nodiscard]] std::uint64_t id() const noexcept;
  /// A snapshot of its children, their counters and what they wait for.
  Future<WorkerInfo> describe() const;

  friend bool operator==(const Worker&, const Worker&) = default;

 private:
  friend detail::Access;
  explicit Worker(std::shared_ptr<detail::WorkerState> state) noexcept : state_(std::move(state)) {}

  [[nodiscard]] detail::Executor& executor() const noexcept;
  Future<Listener> listen_with(std::string_view address, detail::Function<void(Endpoint)> handler,
                               detail::Function<void(ConnectionRequest)> on_request) const;
  void set_handler(Tag id, std::shared_ptr<detail::Handler> handler, bool sees_header_first) const;

  template <class Argument, class Handler>
  detail::Function<void(Argument)> on_this_worker(Handler handler) const {
    if constexpr (std::is_void_v<std::invoke_result_t<Handler&, Argument>>) {
      return handler;
    } else {
      auto serve = [shared = std::make_shared<Handler>(std::move(handler))](Argument&& argument) {
        return (*shared)(std::move(argument));
      };
      return [serve, &worker = executor()](Argument argument) {
        detail::spawn(worker, serve, std::move(argument)).detach();
      };
    }
  }

  std::shared_ptr<detail::WorkerState> state_;
};

}  // namespace ferry
