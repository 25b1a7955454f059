#include "services/testing/network.hpp"

#include <poll.h>
#include <sys/eventfd.h>

#include <algorithm>
#include <array>
#include <vector>

#include "core/os/socket.hpp"
#include "core/os/thread.hpp"
#include "ferry/try.hpp"
#include "transports/tcp/link.hpp"

namespace ferry::detail {
namespace {

/// In each direction of a connection. Beyond it the sender's socket fills, as with a TCP window.
constexpr std::size_t most_bytes_on_the_way = std::size_t{16} << 20;

}  // namespace

Result<std::shared_ptr<TestNetwork>> TestNetwork::start() {
  auto network = std::make_shared<TestNetwork>();
  FERRY_TRY(network->wake_up_,
            Fd::from(::eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC), "cannot make an eventfd"));
  FERRY_TRY(network->thread_,
            start_thread("ferry-testing", [self = network.get()] { self->run(); }));
  return network;
}

TestNetwork::~TestNetwork() {
  if (!thread_.joinable()) return;
  std::unique_lock lock(mutex_);
  stopping_ = true;
  lock.unlock();
  wake();
  thread_.join();
}

Result<void> TestNetwork::delay(std::uint64_t endpoint, Link& link, Nanoseconds delay) {
  const std::lock_guard lock(mutex_);
  if (delay == Nanoseconds::zero() && !paths_.contains(endpoint)) return {};
  FERRY_TRY(Path* const path, divert(endpoint, link));
  path->link.delay = delay;
  return {};
}

Result<void> TestNetwork::drop(std::uint64_t endpoint, Link& link) {
  const std::lock_guard lock(mutex_);
  FERRY_TRY(Path* const path, divert(endpoint, link));
  path->dropped = true;
  return {};
}

void TestNetwork::heal() {
  const std::lock_guard lock(mutex_);
  for (auto& [endpoint, path] : paths_) {
    path.link.delay = {};
    if (!path.dropped) continue;
    for (const End* end : {&path.link, &path.peer}) ::shutdown(end->socket.get(), SHUT_RDWR);
  }
  wake();
}

Result<TestNetwork::Path*> TestNetwork::divert(std::uint64_t endpoint, Link& link) {
  wake();
  if (const auto found = paths_.find(endpoint); found != paths_.end()) return &found->second;
  std::array<int, 2> pair{};
  if (::socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, pair.data()) != 0)
    return os_error("cannot make a pair of sockets");
  Path path;
  path.link.socket = Fd(pair[0]);
  FERRY_TRY(path.peer.socket, static_cast<tcp::SocketLink&>(link).exchange_socket(Fd(pair[1])));
  return &paths_.emplace(endpoint, std::move(path)).first->second;
}

void TestNetwork::wake() const noexcept { ::eventfd_write(wake_up_.get(), 1); }

void TestNetwork::run() {
  std::unique_lock lock(mutex_);
  for (; !stopping_; wait_for_work(lock)) {
    for (auto& [endpoint, path] : paths_) {
      for (auto [from, to] : {std::pair(&path.link, &path.peer), {&path.peer, &path.link}}) {
        read_from(*from);
        if (path.dropped) {
          from->on_the_way.clear();
          from->bytes_on_the_way = 0;
        }
        pass_on(*from, *to);
      }
    }
    std::erase_if(paths_, [](const auto& entry) {
      const auto is_done = [](const End& end) { return end.ended && end.on_the_way.empty(); };
      return is_done(entry.second.link) && is_done(entry.second.peer);
    });
  }
}

void TestNetwork::wait_for_work(std::unique_lock<std::mutex>& lock) {
  std::vector<pollfd> watched{{wake_up_.get(), POLLIN, 0}};
  Nanoseconds longest = std::chrono::hours(1);
  const TimePoint now = Clock::now();
  for (const auto& [endpoint, path] : paths_) {
    for (const auto& [from, to] : {std::pair(&path.link, &path.peer), {&path.peer, &path.link}}) {
      if (!from->ended && from->bytes_on_the_way < most_bytes_on_the_way)
        watched.push_back({from->socket.get(), POLLIN, 0});
      if (from->on_the_way.empty()) continue;
      const Nanoseconds left = from->on_the_way.front().sent + from->delay - now;
      if (left > Nanoseconds::zero()) {
        longest = std::min(longest, left);
      } else {
        watched.push_back({to->socket.get(), POLLOUT, 0});
      }
    }
  }
  lock.unlock();
  const auto timeout = std::chrono::ceil<std::chrono::milliseconds>(longest);
  ::poll(watched.data(), watched.size(), static_cast<int>(timeout.count()));
  eventfd_t wake_ups = 0;
  ::eventfd_read(wake_up_.get(), &wake_ups);
  lock.lock();
}

void TestNetwork::read_from(End& end) {
  if (end.ended || end.bytes_on_the_way >= most_bytes_on_the_way) return;
  std::array<char, std::size_t{64} << 10> room;
  const ssize_t result = ::recv(end.socket.get(), room.data(), room.size(), 0);
  if (result < 0 && would_block()) return;
  const auto size = static_cast<std::size_t>(std::max<ssize_t>(result, 0));
  end.ended = size == 0;
  end.bytes_on_the_way += size;
  end.on_the_way.push_back({Clock::now(), std::string(room.data(), size)});
}

void TestNetwork::pass_on(End& from, End& to) {
  while (!from.on_the_way.empty() && from.on_the_way.front().sent + from.delay <= Clock::now()) {
    std::string& bytes = from.on_the_way.front().bytes;
    if (bytes.empty()) ::shutdown(to.socket.get(), SHUT_WR);
    const ssize_t result =
        bytes.empty() ? 0 : ::send(to.socket.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL);
    if (result < 0 && would_block()) {
      // A side that has stopped reading must still learn that the other has gone, as by a reset.
      if (from.broken) ::shutdown(to.socket.get(), SHUT_RDWR);
      return;
    }
    to.broken |= result < 0;
    const std::size_t taken = result < 0 ? bytes.size() : static_cast<std::size_t>(result);
    from.bytes_on_the_way -= taken;
    if (bytes.erase(0, taken).empty()) from.on_the_way.pop_front();
  }
}

}  // namespace ferry::detail
