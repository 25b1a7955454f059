#include "transports/cuda/ipc/quarantine.hpp"

#include <poll.h>

#include "core/gpu/reclaimer.hpp"

namespace ferry::detail::gpu {
namespace {

bool has_hung_up(const Fd& socket) noexcept {
  pollfd watch{socket.get(), POLLRDHUP, 0};
  return ::poll(&watch, 1, 0) > 0;
}

/// For a socket that no loop can watch, because the worker has stopped before the peer has.
void leave_to_reclaimer(Fd socket, Function<void()> release) {
  once_peer_allows([socket = std::move(socket)] { return has_hung_up(socket); },
                   std::move(release));
}

}  // namespace

void Quarantine::hold(Result<Fd> socket, Memory memory) {
  if (socket && has_hung_up(*socket)) return;
  // A raw pointer, so that it leaks unless the peer is seen to hang up.
  auto* held = new Memory(std::move(memory));
  if (!socket) return;
  auto release = [held, loop = Ref<Loop>(loop_), expected = expect_cleanups()] {
    loop->post([held, expected] { delete held; });
  };
  if (loop_.closed()) return leave_to_reclaimer(std::move(*socket), std::move(release));
  Entry& entry = entries_.emplace_back(*this, std::move(*socket), std::move(release));
  if (entry.watch(loop_, entry.socket.get(), EPOLLRDHUP)) return loop_.host_wait(*this);
  leave_to_reclaimer(std::move(entry.socket), std::move(entry.release));
  entries_.pop_back();
}

// The release goes through the reclaimer, so that this process's queued unmappings run first.
std::size_t Quarantine::Entry::on_events(std::uint32_t /*events*/) noexcept {
  later(std::move(release));
  owner.entries_.remove_if([ended = this](const Entry& each) { return &each == ended; });
  return 1;
}

void Quarantine::on_executor_close() noexcept {
  for (Entry& entry : entries_) {
    entry.unwatch();
    leave_to_reclaimer(std::move(entry.socket), std::move(entry.release));
  }
  entries_.clear();
}

}  // namespace ferry::detail::gpu
