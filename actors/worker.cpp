#include "ferry/worker.hpp"

#include "actors/connecting.hpp"
#include "actors/listener_state.hpp"
#include "actors/receive_operation.hpp"
#include "core/callbacks.hpp"
#include "core/local_loops.hpp"
#include "core/text.hpp"
#include "core/units.hpp"
#include "ferry/try.hpp"

namespace ferry {
namespace {

using namespace detail;
using Form = Receive::Form;

WorkerState& of(const std::shared_ptr<WorkerState>& state) noexcept {
  return live(state, "Worker");
}

Result<void> check_driver(const WorkerState& worker) {
  if (worker.finished) return worker_stopped_error();
  if (!worker.local) return Error(Errc::unsupported, "this worker runs on a thread of its own");
  if (!worker.loop->is_current())
    return Error(Errc::unsupported, "this worker is local to another thread");
  return {};
}

}  // namespace

Worker Worker::clone() const { return Worker(of(state_).shared_from_this()); }

Executor& Worker::executor() const noexcept { return *of(state_).loop; }

Future<Listener> Worker::listen(std::string_view address) const { return listen_with(address, {}); }

Future<Listener> Worker::listen_with(std::string_view address,
                                     Function<void(Endpoint)> handler) const {
  return spawn(ListenerState::listen, state_, std::string(address), std::move(handler));
}

Future<Endpoint> Worker::connect(std::string_view address) const {
  const Nanoseconds limit = of(state_).context->settings.connect_timeout;
  auto explain = [target = in_quotes(trimmed(address)), limit,
                  start = Clock::now()](Result<Endpoint> outcome) -> Result<Endpoint> {
    if (outcome || outcome.error().code() == Errc::invalid_argument) return outcome;
    const Errc code = outcome.error().code();
    if (code == Errc::cancelled) return make_error(code, "connecting to {} was cancelled", target);
    if (code != Errc::timed_out) return outcome.error().within("cannot connect to " + target);
    if (Clock::now() - start < limit) return make_error(code, "connecting to {} timed out", target);
    return make_error(code, "cannot connect to {}: no answer within the connect_timeout of {}",
                      target, format_duration(limit));
  };
  return spawn(dial, state_, std::string(address)).timeout(limit).then(std::move(explain));
}

Future<From<Message>> Worker::recv(const TagPattern& pattern) const {
  return post_receive<From<Message>>(state_, of(state_), nullptr, Form::allocate, pattern);
}

Future<From<Filled>, RecvError> Worker::recv_into(const TagPattern& pattern, Buffer buffer) const {
  return post_receive<From<Filled>>(state_, of(state_), nullptr, Form::into, pattern,
                                    std::move(buffer));
}

Future<From<Filled>, RecvError> Worker::recv_exact(const TagPattern& pattern, Buffer buffer) const {
  return post_receive<From<Filled>>(state_, of(state_), nullptr, Form::exact, pattern,
                                    std::move(buffer));
}

Future<Probed> Worker::probe(const TagPattern& pattern) const {
  return post_receive<Probed>(state_, of(state_), nullptr, Form::probe, pattern);
}

Future<void> Worker::sleep(Duration span) const {
  return sleep_until(*of(state_).loop, Clock::now() + span.get());
}

Callback Worker::post(Function<void()> callback) const {
  return call_once(*of(state_).loop, std::move(callback));
}

Callback Worker::each_turn(Function<bool()> callback) const {
  return call_each_turn(*of(state_).loop, std::move(callback));
}

Result<std::size_t> Worker::progress() const {
  FERRY_TRY(check_driver(of(state_)));
  if (Executor::inside_any()) {
    return Error(Errc::would_deadlock, "code that a worker is running cannot call progress()");
  }
  return progress_local_loop(*state_->loop);
}

Result<int> Worker::event_fd() const {
  FERRY_TRY(check_driver(of(state_)));
  state_->loop->export_descriptor();
  return state_->loop->descriptor();
}

void Worker::set_idle_mode(IdleMode mode) const {
  Loop& loop = *of(state_).loop;
  loop.submit([&loop, mode] { loop.set_idle_mode(mode); });
}

Future<void> Worker::set_progress(std::string_view transport, Direction direction,
                                  bool enabled) const {
  return call_on(executor(), [state = state_, name = std::string(transport), direction, enabled] {
    return state->set_progress(name, direction, enabled);
  });
}

Future<void> Worker::close() && {
  const auto state = std::move(state_);
  const auto begin = [state](Pending<void>& done) { state->close(done); };
  return launch<Pending<void>>(*of(state).loop, begin, "the wait for the worker to close");
}

}  // namespace ferry
