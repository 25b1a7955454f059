#include "actors/heartbeats.hpp"

#include <sys/socket.h>

#include <algorithm>
#include <array>

#include "core/pending.hpp"

namespace ferry::detail {
namespace {

constexpr int beats_per_timeout = 10;

}  // namespace

Heartbeats::Peer::Peer(Heartbeats& owner)
    : interval(owner.timeout_ / beats_per_timeout),
      last_beat(Clock::now()),
      next_beat([&owner, this] { owner.beat(*this); }) {
  owner.loop_->start(next_beat, last_beat + interval);
}

bool Heartbeats::Peer::has_dialled_line() const noexcept {
  return std::ranges::any_of(lines, &Line::dialled);
}

// Applies `change` on the loop, then lets go of what nothing needs any more.
template <class F>
void Heartbeats::with_peer(const ContextId& id, F change) {
  loop_->post([self = shared_from_this(), id, change = std::move(change)]() mutable {
    if (self->loop_->stopping()) return;
    Peer& peer = self->peers_.try_emplace(id, *self).first->second;
    change(peer);
    if (peer.leases > 0) return;
    peer.lines.remove_if([](const Line& line) { return line.dialled; });
    if (peer.lines.empty()) self->peers_.erase(id);
  });
}

Heartbeats::Lease::Lease(std::shared_ptr<Heartbeats> heartbeats, const ContextId& peer)
    : heartbeats_(std::move(heartbeats)), peer_(peer) {
  heartbeats_->with_peer(peer_, [](Peer& held) { ++held.leases; });
}

Heartbeats::Lease::~Lease() {
  heartbeats_->with_peer(peer_, [key = this](Peer& held) {
    --held.leases;
    held.watchers.erase(key);
  });
}

void Heartbeats::Lease::watch(Function<void()> on_silence) const {
  heartbeats_->with_peer(peer_,
                         [key = this, on_silence = std::move(on_silence)](Peer& peer) mutable {
                           // The peer has just completed a handshake.
                           peer.silence = {};
                           peer.watchers.emplace(key, std::move(on_silence));
                         });
}

Future<bool> Heartbeats::has_dialled(const ContextId& peer) {
  return call_on(*loop_, [self = shared_from_this(), peer] {
    const auto found = self->peers_.find(peer);
    return found != self->peers_.end() && found->second.has_dialled_line();
  });
}

void Heartbeats::add_line(const Hello& peer, Fd socket, bool dialled) {
  auto add = [this, id = peer.context, interval = peer.heartbeat_timeout / beats_per_timeout,
              socket = std::move(socket), dialled](Peer& to) mutable {
    if (dialled && to.has_dialled_line()) return;
    to.silence = {};
    Line& line = to.lines.emplace_back(*this, id, std::move(socket), dialled);
    if (auto watching = line.watch(*loop_, line.socket.get(), EPOLLRDHUP); !watching) {
      loop_->warn(watching.error().message());
    }
    if (interval >= to.interval) return;
    to.interval = interval;
    loop_->start(to.next_beat, to.last_beat + interval);
  };
  with_peer(peer.context, std::move(add));
}

void Heartbeats::cut_off(const ContextId& peer, bool cut) {
  const std::lock_guard lock(cuts_mutex_);
  cuts_.erase(peer);
  if (cut) cuts_.insert(peer);
}

bool Heartbeats::is_cut_off(const ContextId& peer) {
  const std::lock_guard lock(cuts_mutex_);
  return cuts_.contains(peer);
}

// A line that ends proves nothing by itself: each connection's own socket reports a death.
std::size_t Heartbeats::Line::on_events(std::uint32_t /*events*/) noexcept {
  unwatch();
  socket = {};
  dialled = false;
  owner.with_peer(
      peer, [](Peer& its) { its.lines.remove_if([](const Line& line) { return !line.socket; }); });
  return 1;
}

void Heartbeats::beat(Peer& peer) noexcept {
  const TimePoint now = Clock::now();
  // Time in which this process was itself stopped is not the peer's silence.
  peer.silence += std::min<Nanoseconds>(now - peer.last_beat, 2 * peer.interval);
  peer.last_beat = now;
  for (const Line& line : peer.lines) {
    if (is_cut_off(line.peer)) break;
    std::array<char, 4096> beats{};
    ::send(line.socket.get(), beats.data(), 1, MSG_NOSIGNAL);
    if (::recv(line.socket.get(), beats.data(), beats.size(), 0) > 0) peer.silence = {};
  }
  if (peer.silence >= timeout_) {
    for (const auto& [lease, on_silence] : std::exchange(peer.watchers, {})) on_silence();
    // After a partition TCP may not retry for minutes, so the next connection dials a new line.
    peer.lines.remove_if([](const Line& line) { return line.dialled; });
  }
  loop_->start(peer.next_beat, now + peer.interval);
}

}  // namespace ferry::detail
