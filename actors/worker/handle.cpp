#include "actors/context/runtime.hpp"
#include "actors/endpoint/connecting/connecting.hpp"
#include "actors/endpoint/messages/receive_operation.hpp"
#include "actors/endpoint/state.hpp"
#include "actors/listener/state.hpp"
#include "core/config/units.hpp"
#include "core/diagnostics/text.hpp"
#include "core/runtime/callbacks.hpp"
#include "core/runtime/local_loops.hpp"
#include "ferry/try.hpp"
#include "ferry/when.hpp"
#include "ferry/worker.hpp"

namespace ferry {
namespace {

using namespace detail;
using Form = Receive::Form;

WorkerState& of(const std::shared_ptr<WorkerState>& state) noexcept {
  return live(state, "Worker");
}

Result<void> check_driver(const WorkerState& worker) {
  if (worker.loop().inherited()) return inherited_error();
  if (worker.has_finished()) return worker_stopped_error();
  if (!worker.is_local())
    return Error(Errc::unsupported, "this worker runs on a thread of its own");
  if (!worker.loop().is_current())
    return Error(Errc::unsupported, "this worker is local to another thread");
  return {};
}

Result<void> first_failure(Result<std::vector<Future<void>>> all) {
  if (!all) return all.error();
  Result<void> outcome;
  for (Future<void>& each : *all) {
    if (auto result = each.wait(); !result && outcome) outcome = std::move(result);
  }
  return outcome;
}

Future<void> on_each_endpoint(WorkerState& worker, Future<void> (Endpoint::*call)() const,
                              Future<void> also = {}) {
  std::vector<Future<void>> futures;
  if (also.valid()) futures.push_back(std::move(also));
  futures.push_back(call_on(worker.loop(), [state = worker.shared_from_this()]() -> Result<void> {
    if (state->is_torn_down()) return worker_stopped_error();
    return {};
  }));
  for (const auto& endpoint : worker.children().endpoints()) {
    if (endpoint->is_usable() && !endpoint->is_observer())
      futures.push_back((endpoint->handle().*call)());
  }
  return when_all(std::move(futures)).then(first_failure);
}

}  // namespace

Worker Worker::clone() const { return Worker(of(state_).shared_from_this()); }

Executor& Worker::executor() const noexcept { return of(state_).loop(); }

Future<Listener> Worker::listen(std::string_view address) const {
  return listen_with(address, {}, {});
}

Future<Listener> Worker::listen_with(std::string_view address, Function<void(Endpoint)> handler,
                                     Function<void(ConnectionRequest)> on_request) const {
  return spawn(ListenerState::listen, state_, std::string(address),
               ListenerState::AcceptOptions{std::move(handler), std::move(on_request), {}});
}

Future<WorkerAddress> Worker::address() const {
  return spawn(AddressListeners::address_of, of(state_).shared_from_this(), std::string());
}

Future<Endpoint> Worker::connect(std::string_view address, ByteSpan greeting) const {
  const auto bytes = greeting.get();
  if (bytes.size() > max_greeting_size) {
    return ready_future<Endpoint>(
        executor(), make_error(Errc::invalid_argument, "a greeting has at most {} bytes, not {}",
                               max_greeting_size, bytes.size()));
  }
  Destination destination{std::string(address)};
  destination.greeting.assign(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  return detail::connect(of(state_), std::move(destination), in_quotes(trimmed(address)));
}

Future<Endpoint> Worker::connect(const WorkerAddress& address) const {
  return connect_by_address(of(state_), address);
}

Future<From<Message>> Worker::recv(const TagPattern& pattern) const {
  return future_of(
      post_receive<From<Message>>(state_, of(state_), nullptr, Form::allocate, pattern));
}

Future<From<Filled>, RecvError> Worker::recv_into(const TagPattern& pattern, Buffer buffer) const {
  return future_of(post_receive<From<Filled>>(state_, of(state_), nullptr, Form::into, pattern,
                                              std::move(buffer)));
}

Future<From<Filled>, RecvError> Worker::recv_exact(const TagPattern& pattern, Buffer buffer) const {
  return future_of(post_receive<From<Filled>>(state_, of(state_), nullptr, Form::exact, pattern,
                                              std::move(buffer)));
}

Future<Probe> Worker::probe(const TagPattern& pattern) const {
  return future_of(post_receive<Probe>(state_, of(state_), nullptr, Form::probe, pattern));
}

Result<Buffer> Worker::allocate_buffer(std::size_t size) const {
  if (auto pooled = of(state_).pool().allocate(size)) return std::move(*pooled);
  return allocate_for_overwrite(size);
}

Future<void> Worker::flush() const {
  WorkerState& worker = of(state_);
  const auto runtime = worker.context().runtime_if_any();
  return on_each_endpoint(worker, &Endpoint::flush,
                          runtime ? runtime->services().flush(worker) : Future<void>());
}

Future<void> Worker::fence() const { return on_each_endpoint(of(state_), &Endpoint::fence); }

std::uint64_t Worker::id() const noexcept { return of(state_).id(); }

Future<WorkerInfo> Worker::describe() const {
  return call_on(executor(), [state = state_] { return state->describe(); });
}

Future<void> Worker::sleep(Duration span) const {
  return sleep_until(of(state_).loop(), Clock::now() + span.get());
}

Callback Worker::post(Function<void()> callback) const {
  return call_once(of(state_).loop(), std::move(callback));
}

Callback Worker::each_turn(Function<bool()> callback) const {
  return call_each_turn(of(state_).loop(), std::move(callback));
}

Result<std::size_t> Worker::progress() const {
  FERRY_TRY(check_driver(of(state_)));
  if (Executor::inside_any()) {
    return Error(Errc::would_deadlock, "code that a worker is running cannot call progress()");
  }
  return progress_local_loop(state_->loop());
}

Result<int> Worker::event_fd() const {
  FERRY_TRY(check_driver(of(state_)));
  state_->loop().export_descriptor();
  return state_->loop().descriptor();
}

void Worker::set_idle_mode(IdleMode mode) const {
  Loop& loop = of(state_).loop();
  loop.submit([&loop, mode] { loop.set_idle_mode(mode); });
}

Future<void> Worker::set_transport_enabled(std::string_view transport, Direction direction,
                                           bool enabled) const {
  return call_on(executor(), [state = state_, name = std::string(transport), direction, enabled] {
    return state->set_transport_enabled(name, direction, enabled);
  });
}

Future<void> Worker::close() && {
  const auto state = std::move(state_);
  const auto begin = [state](Pending<void>& done) { state->close(done); };
  return launch<Pending<void>>(of(state).loop(), begin, "the wait for the worker to close");
}

}  // namespace ferry
