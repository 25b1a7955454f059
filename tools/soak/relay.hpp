#pragma once

#include <array>
#include <atomic>
#include <chrono>
#include <deque>
#include <list>
#include <random>
#include <string>
#include <thread>

namespace ferry::soak {

/// A network on loopback in front of one port. It delays each socket's bytes by up to 5 ms, and
/// loses a socket when it is told to. System calls that fail while it starts throw.
class Relay {
 public:
  explicit Relay(int target_port);
  Relay(const Relay&) = delete;
  Relay& operator=(const Relay&) = delete;
  ~Relay();

  [[nodiscard]] int port() const noexcept { return port_; }

  /// Any thread. One socket, whichever, is closed or carries nothing from then on.
  void lose_a_socket() noexcept { ++to_lose_; }
  [[nodiscard]] std::uint64_t sockets_lost() const noexcept { return lost_; }

 private:
  using Clock = std::chrono::steady_clock;

  struct Piece {
    Clock::time_point due;
    std::string bytes;  ///< Empty for the end of the stream.
  };

  /// One end of a line, and what it has sent that is still on its way.
  struct End {
    int socket = -1;
    std::deque<Piece> on_the_way;
    std::size_t bytes_on_the_way = 0;
    bool ended = false;
  };

  struct Line {
    std::array<End, 2> ends;
    std::chrono::milliseconds delay{0};
    bool silent = false;
  };

  void run(const std::stop_token& stop);
  void wait_for_work() const;
  void accept();
  void lose_one();
  static void take_from(const Line& line, End& end);
  static void pass_on(End& from, const End& to);

  int target_port_;
  int listener_;
  int port_ = 0;
  std::list<Line> lines_;
  std::mt19937 random_{std::random_device{}()};
  std::atomic<std::uint64_t> to_lose_{0};
  std::atomic<std::uint64_t> lost_{0};
  std::jthread thread_;
};

}  // namespace ferry::soak
