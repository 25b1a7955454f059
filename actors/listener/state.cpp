#include "actors/listener/state.hpp"

#include "actors/endpoint/connecting/connecting.hpp"
#include "actors/endpoint/connecting/greetings.hpp"
#include "actors/endpoint/state.hpp"
#include "actors/listener/ports.hpp"
#include "ferry/try.hpp"

namespace ferry::detail {
namespace {

using namespace std::chrono_literals;

/// The greeting of `ferry top`, whose connections the application never sees.
constexpr std::string_view observer_greeting = "ferry.top observer";

constexpr std::size_t accepts_per_turn = 64;

/// How long to stop accepting after a failure, such as running out of descriptors.
constexpr auto accept_pause = 100ms;

/// A Unix peer has no address, so it is named by its process.
std::string describe_peer(const Fd& socket, const SocketAddress& peer,
                          const std::string& own_address) {
  if (peer.family() != AF_UNIX) return peer.to_string();
  const auto credentials = peer_credentials(socket.get());
  return fmt::format("{} (process {})", own_address, credentials ? credentials->pid : 0);
}

}  // namespace

ListenerState::ListenerState(std::shared_ptr<WorkerState> worker, AcceptOptions options)
    : worker_(std::move(worker)),
      serves_worker_address_(options.address_secret != Nonce{}),
      resume_accepting_([this] {
        if (!socket_) return;
        if (auto watching = watch(loop(), socket_->fd(), EPOLLIN); !watching)
          actor_.exit(watching.error());
      }),
      options_(std::move(options)) {}

Task<Result<Listener>> ListenerState::listen(std::shared_ptr<WorkerState> worker,
                                             std::string address, AcceptOptions options) {
  FERRY_CO_TRY(const auto candidates, co_await resolve(worker->loop(), address));
  const auto listener = std::make_shared<ListenerState>(worker, std::move(options));
  for (std::size_t index = 0;; ++index) {
    FERRY_CO_TRY(check_is_safe_to_listen(worker->context().settings(), candidates[index]));
    listener->address_ = candidates[index];
    const auto started = worker->children().add(*listener);
    if (started) {
      worker->context().log().info("listening on {}", listener->address_text_);
      co_return listener->handle();
    }
    // Try the next address, because a name may resolve to a family that is disabled on this host.
    // But if the port is in use, report that rather than listen on another address.
    if (index + 1 == candidates.size() ||
        started.error().error_code() == std::errc::address_in_use) {
      co_return started.error();
    }
  }
}

Result<void> ListenerState::open_socket() {
  FERRY_TRY(ServerSocket socket, open_within_ports(worker_->context().settings(), address_));
  FERRY_TRY(watch(loop(), socket.fd(), EPOLLIN));
  address_ = socket.address();
  if (address_text_.empty()) address_text_ = address_.to_string();
  socket_.emplace(std::move(socket));
  return {};
}

void ListenerState::close_socket() {
  unwatch();
  resume_accepting_.stop();
  socket_.reset();
  for (auto& [number, handshake] : std::exchange(handshakes_, {})) handshake.cancel();
}

void ListenerState::on_gone() {
  open_ = false;
  while (Pending<Endpoint>* waiting = accepts_.front()) waiting->finish(closed_error());
  unaccepted_.clear();
  // Destroy the handlers in a later turn, because one of them may be the caller of this function.
  loop().defer([self = shared_from_this()] { self->options_ = {}; });
  finish_all<void>(closers_, {});
}

std::size_t ListenerState::on_events(std::uint32_t /*events*/) noexcept {
  std::size_t accepted = 0;
  for (; socket_ && accepted < accepts_per_turn; ++accepted) {
    SocketAddress peer;
    auto socket = socket_->accept(peer);
    if (!socket) {
      if (!accept_failing_) loop().log().warn("{}: {}", address_text_, socket.error().message());
      unwatch();
      loop().start(resume_accepting_, Clock::now() + accept_pause);
    }
    accept_failing_ = !socket;
    if (!socket || !*socket) break;
    if (is_full()) {
      refuse_as_busy(*socket);
      continue;
    }
    const std::string peer_address = describe_peer(*socket, peer, address_text_);
    begin_handshake(std::move(*socket), peer_address);
  }
  return accepted;
}

// Whether `max_pending_connections` is reached. Logs one warning each time the listener becomes
// full.
bool ListenerState::is_full() {
  const std::uint64_t limit = worker_->context().settings().max_pending_connections;
  const bool full = handshakes_.size() + unaccepted_.size() >= limit;
  if (!std::exchange(was_full_, full) && full)
    loop().log().warn("{} refuses connections: {} are pending, which is max_pending_connections",
                      address_text_, limit);
  return full;
}

Task<Result<void>> ListenerState::receive(Fd socket, std::string peer_address) {
  auto greeting = greet_incoming(worker_, std::move(socket), peer_address, options_.address_secret);
  FERRY_CO_TRY(auto incoming, co_await std::move(greeting));
  if (!incoming) co_return {};
  if (incoming->peer.greeting == observer_greeting) co_return co_await receive_observer(incoming);
  if (options_.on_request) {
    auto request = Access::make<ConnectionRequest>(std::move(incoming));
    const auto handled =
        guarded("a connection handler", [&] { options_.on_request(std::move(request)); });
    if (!handled) loop().warn(handled.error().message());
    co_return {};
  }
  FERRY_CO_TRY(Endpoint endpoint, co_await accept_incoming(incoming));
  hand_out(std::move(endpoint));
  co_return {};
}

Task<Result<void>> ListenerState::receive_observer(std::shared_ptr<IncomingConnection> incoming) {
  if (worker_->context().settings().top.empty()) {
    reject_incoming(*incoming, {Errc::not_found, "its option \"top\" is off"});
    co_return {};
  }
  FERRY_CO_TRY(Endpoint endpoint, co_await accept_incoming(incoming));
  Access::state(endpoint)->make_observer();
  std::move(endpoint).detach();
  co_return {};
}

void ListenerState::begin_handshake(Fd socket, const std::string& peer_address) {
  auto conclude = [self = shared_from_this(), number = ++last_handshake_,
                   peer_address](Result<void> outcome) {
    self->handshakes_.erase(number);
    if (outcome) return;
    const Errc code = outcome.error().code();
    if (code == Errc::cancelled || code == Errc::closed) return;
    // The dialler hung up. It knows that, so this needs no warning.
    if (code == Errc::refused)
      return self->loop().log().info("{}: {}", peer_address, outcome.error().message());
    self->loop().log().warn("closed the connection from {}: {}", peer_address,
                            code == Errc::timed_out
                                ? "its handshake did not finish within connect_timeout"
                                : outcome.error().message());
  };
  auto handshake = spawn(loop(), &ListenerState::receive, this, std::move(socket), peer_address)
                       .timeout(worker_->context().settings().connect_timeout)
                       .then(std::move(conclude));
  handshakes_.emplace(last_handshake_, std::move(handshake));
}

void ListenerState::hand_out(Endpoint endpoint) {
  if (options_.handler) {
    const auto handled =
        guarded("a connection handler", [&] { options_.handler(std::move(endpoint)); });
    if (!handled) loop().warn(handled.error().message());
  } else if (Pending<Endpoint>* waiting = accepts_.front()) {
    waiting->finish(std::move(endpoint));
  } else if (open_) {
    unaccepted_.push_back(std::move(endpoint));
  }
}

void ListenerState::put_back(Endpoint endpoint) {
  if (open_ && accepts_.empty()) {
    unaccepted_.push_front(std::move(endpoint));
  } else {
    hand_out(std::move(endpoint));
  }
}

void ListenerState::accept(Pending<Endpoint>& done) {
  if (!open_) return done.finish(closed_error());
  if (options_.handler || options_.on_request) {
    return done.finish(make_error(Errc::invalid_argument,
                                  "the listener on {} gives its connections to its handler",
                                  address_text_));
  }
  if (unaccepted_.empty()) return accepts_.push_back(done);
  done.finish(std::move(unaccepted_.front()));
  unaccepted_.pop_front();
}

void ListenerState::close(Pending<void>& done) {
  if (!open_) return done.finish({});
  closers_.push_back(done);
  stop();
}

void ListenerState::drop_handle() noexcept {
  if (--handles_ == 0) loop().submit([self = shared_from_this()] { self->stop(); });
}

void ListenerState::stop() {
  stop_requested_ = true;
  // Close the socket now rather than at the actor's exit, so that the next `listen` finds the
  // address free.
  close_socket();
  if (!open_) return;
  actor_.stop();
  worker_->children().cancel_unwanted_restarts();
}

Error ListenerState::closed_error() const {
  if (given_up_)
    return make_error(Errc::closed, "the listener on {} is closed: {}", address_text_,
                      given_up_->message());
  return make_error(Errc::closed, "the listener on {} is closed", address_text_);
}

}  // namespace ferry::detail
