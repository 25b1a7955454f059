#pragma once

#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <atomic>
#include <list>
#include <mutex>
#include <thread>

#include "tests/support/raw_socket.hpp"
#include "tests/support/testing.hpp"

namespace ferry::testing {

/// The network between diallers and a listener: it records, and can be slow, change bytes or lose
/// them.
class Relay {
 public:
  explicit Relay(std::string target)
      : target_(std::move(target)), acceptor_([this] { accept_all(); }) {}
  Relay(const Relay&) = delete;
  Relay& operator=(const Relay&) = delete;
  ~Relay() {
    ::shutdown(listening_.descriptor(), SHUT_RDWR);
    acceptor_.join();
    for (const Line& line : lines_) line.hang_up();
  }

  [[nodiscard]] std::string address() const { return listening_.address(); }

  /// What the first dialler has sent, and what all sides have.
  [[nodiscard]] std::string from_first_dialler() {
    const std::lock_guard lock(mutex_);
    return lines_.front().from_dialler.record;
  }
  [[nodiscard]] bool has_seen(std::string_view text) {
    const std::lock_guard lock(mutex_);
    return std::ranges::any_of(lines_, [text](const Line& line) {
      return (line.from_dialler.record + line.from_acceptor.record).find(text) != std::string::npos;
    });
  }

  /// From now on, what the first connection carries in those directions is lost in silence.
  void drop_first(bool from_dialler, bool from_acceptor) {
    const std::lock_guard lock(mutex_);
    lines_.front().from_dialler.lost = from_dialler;
    lines_.front().from_acceptor.lost = from_acceptor;
  }

  [[nodiscard]] std::size_t connections() {
    const std::lock_guard lock(mutex_);
    return lines_.size();
  }

  std::atomic<unsigned> microseconds_per_kib = 0;
  /// Changes a byte in the first TLS record of the dialler's next piece. A beat may follow it
  /// there.
  std::atomic<bool> tamper = false;
  /// Makes each preamble say that version 1 is its sender's newest.
  std::atomic<bool> downgrade = false;

 private:
  struct Flow {
    explicit Flow(bool from_dialler) : is_from_dialler(from_dialler) {}
    bool is_from_dialler;
    std::string record;
    std::atomic<bool> lost = false;
  };

  struct Line {
    Line(const RawSocket& listening, const std::string& target)
        : dialler(listening.accept()), acceptor(RawSocket::connect(target)) {}
    void hang_up() const {
      for (const RawSocket* end : {&dialler, &acceptor}) ::shutdown(end->descriptor(), SHUT_RDWR);
    }
    RawSocket dialler;
    RawSocket acceptor;
    Flow from_dialler{true};
    Flow from_acceptor{false};
    std::array<std::jthread, 2> carriers;
  };

  void accept_all() {
    for (pollfd listening{listening_.descriptor(), POLLIN, 0};
         ::poll(&listening, 1, -1) < 0 || listening.revents == POLLIN;) {
      const std::lock_guard lock(mutex_);
      Line& line = lines_.emplace_back(listening_, target_);
      line.carriers = {
          std::jthread([&] { carry(line.dialler, line.acceptor, line.from_dialler); }),
          std::jthread([&] { carry(line.acceptor, line.dialler, line.from_acceptor); })};
    }
  }

  void carry(const RawSocket& from, const RawSocket& to, Flow& flow) {
    std::array<char, 16 * kib> piece{};
    while (true) {
      const ssize_t count = ::recv(from.descriptor(), piece.data(), piece.size(), 0);
      if (count <= 0) break;
      const auto size = static_cast<std::size_t>(count);
      if (flow.lost) continue;
      if (downgrade && size > 10 && flow.record.empty()) piece[10] = 1;
      if (size > 20 && flow.is_from_dialler && tamper.exchange(false)) piece[20] ^= 1;
      std::this_thread::sleep_for(size * microseconds_per_kib / kib * 1us);
      {
        const std::lock_guard lock(mutex_);
        flow.record.append(piece.data(), size);
      }
      if (::send(to.descriptor(), piece.data(), size, MSG_NOSIGNAL) != count) break;
    }
    if (!flow.lost) ::shutdown(to.descriptor(), SHUT_WR);
  }

  std::string target_;
  RawSocket listening_ = RawSocket::listen();
  std::mutex mutex_;
  std::list<Line> lines_;
  std::jthread acceptor_;
};

}  // namespace ferry::testing
