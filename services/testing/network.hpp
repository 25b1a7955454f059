#pragma once

#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <thread>

#include "core/os/fd.hpp"
#include "ferry/duration.hpp"
#include "transports/link.hpp"

namespace ferry::detail {

/// A thread that stands between TCP links and their sockets, to delay or lose their bytes. A
/// connection passes through it only from its first such fault on. Calls work from any thread.
class TestNetwork : Immovable {
 public:
  static Result<std::shared_ptr<TestNetwork>> start();
  /// Closes the connections that pass through it.
  ~TestNetwork();

  // `endpoint` is the id of the link's endpoint. Call these two on its loop.

  /// Delays what `link` sends, including what is on its way.
  Result<void> delay(std::uint64_t endpoint, Link& link, Nanoseconds delay);
  /// Loses all bytes in both directions, and does not tell either side when the other closes.
  Result<void> drop(std::uint64_t endpoint, Link& link);

  /// Ends every delay, and closes the dropped connections.
  void heal();

 private:
  struct Piece {
    TimePoint sent;
    std::string bytes;  ///< Empty for the end of the stream.
  };

  /// A socket, and what has been read from it but not passed on.
  struct End {
    Fd socket;
    Nanoseconds delay{};
    std::deque<Piece> on_the_way;
    std::size_t bytes_on_the_way = 0;
    bool ended = false;
    bool broken = false;  ///< A write to it has failed.
  };

  struct Path {
    End link;
    End peer;
    bool dropped = false;
  };

  Result<Path*> divert(std::uint64_t endpoint, Link& link);
  void wake() const noexcept;
  void run();
  void wait_for_work(std::unique_lock<std::mutex>& lock);
  static void read_from(End& end);
  static void pass_on(End& from, End& to);

  std::mutex mutex_;
  std::map<std::uint64_t, Path> paths_;
  bool stopping_ = false;
  Fd wake_up_;
  std::thread thread_;
};

}  // namespace ferry::detail
