#include "actors/context/heartbeat_line.hpp"

#include <algorithm>
#include <array>

#include "actors/endpoint/connecting/greetings.hpp"
#include "core/os/socket.hpp"
#include "ferry/detail/spawn.hpp"
#include "ferry/try.hpp"

namespace ferry::detail {
namespace {

constexpr int line_beats_per_timeout = 10;

/// Redial early enough for the new socket to carry a beat before the peer's timeout has passed.
constexpr int silent_beats_before_redial = 4;

Task<Result<Fd>> dial_line(Loop* loop, HeartbeatLine::Dial dial, ContextId peer) {
  FERRY_CO_TRY(Fd socket, co_await connect_socket(*loop, dial.address));
  SetupChannel channel(*loop, std::move(socket));
  FERRY_CO_TRY(const Hello answer, co_await greet_acceptor(channel, dial.credentials, dial.own));
  if (answer.context == peer) co_return channel.take_socket();
  co_return Error(Errc::refused,
                  "a second connection to that address, for heartbeats, reached another process");
}

}  // namespace

HeartbeatLine::HeartbeatLine(Loop& loop, const Hello& peer, Nanoseconds timeout,
                             Function<void()> on_hang_up)
    : loop_(loop),
      peer_(peer.context),
      interval_(std::min(timeout, peer.heartbeat_timeout) / line_beats_per_timeout),
      on_hang_up_(std::move(on_hang_up)) {
  loop_.start(next_beat_, Clock::now() + interval_);
}

void HeartbeatLine::keep_dialled(Dial dial, Pending<void>& done) {
  const Dial& newest = dial_.emplace(std::move(dial));
  if (has_sound_dialled_socket()) return done.finish({});
  // Restart a background redial, which may be stuck on an address that no longer answers. A dial
  // that another caller is waiting for is left to finish.
  if (waiters_.empty() || !dial_owner_) start_dial(newest);
  waiters_.push_back(done);
}

void HeartbeatLine::stop_dialling() {
  dial_.reset();
  dial_owner_.reset();
  if (dialling_.valid()) std::exchange(dialling_, {}).cancel();
  finish_all<void>(waiters_, Error(Errc::closed, "the heartbeat line was closed"));
  sockets_.remove_if([](const Socket& socket) { return socket.dialled; });
}

bool HeartbeatLine::has_sockets() const noexcept {
  return std::ranges::any_of(sockets_, [](const Socket& socket) { return socket.fd.get() >= 0; });
}

bool HeartbeatLine::has_sound_dialled_socket() const noexcept {
  return std::ranges::any_of(sockets_, [](const Socket& socket) {
    return socket.dialled && socket.fd && socket.silent_beats < silent_beats_before_redial;
  });
}

void HeartbeatLine::start_dial(const Dial& dial) {
  if (dialling_.valid()) dialling_.cancel();
  dial_owner_ = std::make_shared<HeartbeatLine*>(this);
  dialling_ = spawn(loop_, dial_line, &loop_, dial, peer_)
                  .timeout(dial.timeout)
                  .then([owner = std::weak_ptr(dial_owner_)](Result<Fd> outcome) {
                    if (const auto line = owner.lock()) (*line)->on_dialled(std::move(outcome));
                  });
}

void HeartbeatLine::on_dialled(Result<Fd> outcome) {
  dial_owner_.reset();
  if (!outcome) return finish_all<void>(waiters_, outcome.error());
  sockets_.remove_if([](const Socket& socket) { return socket.dialled; });
  add(std::move(*outcome), true);
  finish_all<void>(waiters_, {});
}

void HeartbeatLine::add(Fd socket, bool dialled) {
  ++times_heard_;
  Socket& added = sockets_.emplace_back(*this, std::move(socket), dialled);
  if (auto watching = added.watch(loop_, added.fd.get(), EPOLLRDHUP); !watching)
    loop_.warn(watching.error().message());
}

// A closed line does not mean that the peer is dead: each connection learns that from its own
// socket.
std::size_t HeartbeatLine::Socket::on_events(std::uint32_t /*events*/) noexcept {
  unwatch();
  fd = {};
  line.on_hang_up_();
  return 1;
}

void HeartbeatLine::beat() noexcept {
  sockets_.remove_if([](const Socket& socket) { return !socket.fd; });
  for (Socket& socket : sockets_) {
    std::array<char, 4096> beats{};
    ::send(socket.fd.get(), beats.data(), 1, MSG_NOSIGNAL);
    if (::recv(socket.fd.get(), beats.data(), beats.size(), 0) > 0) {
      socket.silent_beats = 0;
      ++times_heard_;
    } else if (socket.silent_beats < silent_beats_before_redial) {
      ++socket.silent_beats;
    }
  }
  if (dial_ && !dial_owner_ && !has_sound_dialled_socket()) start_dial(*dial_);
  loop_.start(next_beat_, Clock::now() + interval_);
}

}  // namespace ferry::detail
