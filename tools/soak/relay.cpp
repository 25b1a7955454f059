#include "tools/soak/relay.hpp"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <system_error>
#include <utility>
#include <vector>

namespace ferry::soak {
namespace {

constexpr std::size_t most_on_the_way = 1 << 20;

sockaddr_in on_loopback(int port) {
  return {AF_INET, htons(static_cast<std::uint16_t>(port)), {htonl(INADDR_LOOPBACK)}, {}};
}

}  // namespace

Relay::Relay(int target_port)
    : target_port_(target_port),
      listener_(::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0)) {
  sockaddr_in address = on_loopback(0);
  socklen_t size = sizeof address;
  if (::bind(listener_, reinterpret_cast<sockaddr*>(&address), size) != 0 ||
      ::listen(listener_, SOMAXCONN) != 0 ||
      ::getsockname(listener_, reinterpret_cast<sockaddr*>(&address), &size) != 0)
    throw std::system_error(errno, std::generic_category(), "cannot start a relay");
  port_ = ntohs(address.sin_port);
  thread_ = std::jthread([this](const std::stop_token& stop) { run(stop); });
}

Relay::~Relay() {
  thread_ = {};
  ::close(listener_);
  for (const Line& line : lines_) {
    for (const End& end : line.ends) ::close(end.socket);
  }
}

void Relay::run(const std::stop_token& stop) {
  while (!stop.stop_requested()) {
    wait_for_work();
    accept();
    if (to_lose_.exchange(0) > 0) lose_one();
    lines_.remove_if([](Line& line) {
      auto& [dialler, acceptor] = line.ends;
      for (End& end : line.ends) take_from(line, end);
      pass_on(dialler, acceptor);
      pass_on(acceptor, dialler);
      for (const End& end : line.ends) {
        if (!end.ended || !end.on_the_way.empty()) return false;
      }
      for (const End& end : line.ends) ::close(end.socket);
      return true;
    });
  }
}

void Relay::wait_for_work() const {
  std::vector<pollfd> sockets{{listener_, POLLIN, 0}};
  int milliseconds = 20;
  for (const Line& line : lines_) {
    for (const End& end : line.ends) {
      if (!end.ended && end.bytes_on_the_way < most_on_the_way)
        sockets.push_back({end.socket, POLLIN, 0});
      if (!end.on_the_way.empty()) milliseconds = 1;
    }
  }
  ::poll(sockets.data(), sockets.size(), milliseconds);
}

void Relay::accept() {
  const int dialler = ::accept4(listener_, nullptr, nullptr, SOCK_CLOEXEC);
  if (dialler < 0) return;
  const int acceptor = ::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
  const sockaddr_in target = on_loopback(target_port_);
  Line& line = lines_.emplace_back();
  line.ends[0].socket = dialler;
  line.ends[1].socket = acceptor;
  line.delay = std::chrono::milliseconds(random_() % 6);
  // The first read then ends the line, which hangs up on the dialler.
  if (::connect(acceptor, reinterpret_cast<const sockaddr*>(&target), sizeof target) != 0) return;
  const int on = 1;
  for (const End& end : line.ends)
    ::setsockopt(end.socket, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
}

void Relay::lose_one() {
  if (lines_.empty()) return;
  Line& line = *std::next(lines_.begin(), static_cast<std::ptrdiff_t>(random_() % lines_.size()));
  if (!std::exchange(line.silent, true)) ++lost_;
  const bool hangs_up = random_() % 2 == 0;
  for (End& end : line.ends) {
    end.on_the_way.clear();
    end.bytes_on_the_way = 0;
    if (hangs_up) ::shutdown(end.socket, SHUT_RDWR);
  }
}

void Relay::take_from(const Line& line, End& end) {
  static thread_local std::array<char, 256 << 10> bytes;
  if (end.ended || end.bytes_on_the_way >= most_on_the_way) return;
  const ssize_t count = ::recv(end.socket, bytes.data(), bytes.size(), MSG_DONTWAIT);
  if (count < 0 && (errno == EAGAIN || errno == EINTR)) return;
  end.ended = count <= 0;
  if (line.silent) return;
  const std::size_t size = end.ended ? 0 : static_cast<std::size_t>(count);
  end.on_the_way.push_back({Clock::now() + line.delay, {bytes.data(), size}});
  end.bytes_on_the_way += size;
}

// Bytes for an end that has gone are dropped.
void Relay::pass_on(End& from, const End& to) {
  while (!from.on_the_way.empty() && from.on_the_way.front().due <= Clock::now()) {
    std::string& bytes = from.on_the_way.front().bytes;
    if (bytes.empty()) ::shutdown(to.socket, SHUT_WR);
    const ssize_t count =
        bytes.empty() ? 0
                      : ::send(to.socket, bytes.data(), bytes.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
    if (count < 0 && (errno == EAGAIN || errno == EINTR)) return;
    const std::size_t gone = count < 0 ? bytes.size() : static_cast<std::size_t>(count);
    from.bytes_on_the_way -= gone;
    if (!bytes.erase(0, gone).empty()) return;
    from.on_the_way.pop_front();
  }
}

}  // namespace ferry::soak
