#include <fcntl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <ferry/blocking.hpp>
#include <ferry/queue.hpp>
#include <latch>
#include <thread>

#include "tests/support/own_loopback.hpp"
#include "tests/support/pair.hpp"

namespace ferry::testing {
namespace {

void check_round_trip(const Endpoint& peer) {
  for (const std::size_t size : {std::size_t{8}, mib}) {
    ok(peer.send(1, pattern(size)));
    REQUIRE(has_pattern(ok(peer.recv(1)), size));
  }
}

void check_exits_cleanly(pid_t child) {
  int status = -1;
  REQUIRE(::waitpid(child, &status, 0) == child);
  CHECK(status == 0);
}

}  // namespace

TEST_CASE("a forked child cannot use or harm its parent's connections and can make its own") {
  const Script fork_and_echo = [](Side& side) {
    side.tell();
    const pid_t child = ::fork();
    if (child == 0) {
      check_mentions(fails(side.peer().send_copy(1, "from the child"), Errc::closed), "forked");
      fails(side.peer().recv(1), Errc::closed);
      fails(side.worker.progress(), Errc::closed);
      fails(side.context.spawn_worker(), Errc::closed);
      side.endpoints.clear();
      ok(std::move(side.context).shutdown());
#ifndef FERRY_NO_BLOCK_CACHE  // AddressSanitizer's own locks do not survive a fork.
      const Node own;
      const Loopback ends(own.worker);
      ok(ends.client.send_copy(1, "own"));
      ok(ends.server.recv(1));
#endif
      ::_exit(0);
    }
    check_exits_cleanly(child);
    echo(side);
  };
  const Options options = each_link();
  for (const auto remote : {Pair::Remote::threaded, Pair::Remote::local}) {
    Pair pair(options, fork_and_echo, remote);
    pair.hear();
    check_round_trip(pair.peer());
    ok(pair.take_peer().close());
    pair.finish();
  }
}

TEST_CASE("a forked child has a blocking pool of its own, and none of its parent's queues") {
  const Node node;
  const Queue<int> queue(node.worker, 1);
  ok(queue.push(1));
  ok(spawn_blocking(node.worker, [] {}));
  const pid_t child = ::fork();
  if (child == 0) {
    check_mentions(fails(queue.pop(), Errc::closed), "forked");
    fails(spawn_blocking(node.worker, [] {}), Errc::closed);
#ifndef FERRY_NO_BLOCK_CACHE  // AddressSanitizer's own locks do not survive a fork.
    const Node own;
    ok(spawn_blocking(own.worker, [] {}));
#endif
    ::_exit(0);
  }
  check_exits_cleanly(child);
}

TEST_CASE("a process that exits lets its blocking work stop first") {
  const Routine exit_during_work = [](const std::vector<std::string>& /*arguments*/) {
    static std::latch started(1);
    const Node node;
    spawn_blocking(node.worker, [](const std::stop_token& token) {
      started.count_down();
      while (!token.stop_requested()) std::this_thread::yield();
      std::this_thread::sleep_for(200ms);
      std::puts("tidied up");
    }).detach();
    started.wait();
  };
  check_mentions(output_of(command_for(exit_during_work)), "tidied up");
}

TEST_CASE("children do not hide their parent's death or keep its port") {
  Pair pair(each_link({{"heartbeat_timeout", "1h"}}), [](Side& side) {
    const Listener listener = ok(side.worker.listen(own_loopback()));
    for (const bool execs : {false, true}) {
      const pid_t child = ::fork();
      if (child != 0) {
        ok(side.peer().send_value("child", child));
      } else {
        ::alarm(100);
        execs ? ::execlp("sleep", "sleep", "100", nullptr) : ::pause();
        ::_exit(1);
      }
    }
    ok(side.peer().send_copy("address", listener.address()));
    idle(side);
  });
  const std::array children{ok(pair.peer().recv_value<pid_t>("child")),
                            ok(pair.peer().recv_value<pid_t>("child"))};
  const std::string address = text_of(ok(pair.peer().recv("address")));
  pair.process().signal(SIGKILL);
  CHECK(pair.await_ending().code() == Errc::peer_lost);
  pair.process().kill();
  while (!pair.worker.listen(address).wait()) {
  }
  for (const pid_t child : children) CHECK(::kill(child, SIGKILL) == 0);
}

TEST_CASE("a peer that calls exec is lost at once") {
  const Pair pair(each_link({{"heartbeat_timeout", "1h"}}), [](Side& side) {
    side.hear();
    ::execlp("sleep", "sleep", "100", nullptr);
  });
  pair.tell();
  CHECK(pair.await_ending().code() == Errc::peer_lost);
  pair.process().kill();
}

TEST_CASE("a daemon that has closed its standard streams writes nothing into a connection") {
  Pair pair(each_link(), [](Side& side) {
    for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) ::close(stream);
    const Endpoint second = ok(side.worker.connect(side.peer().peer_address()));
    for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO})
      CHECK(::fcntl(stream, F_GETFD) < 0);
    ok(second.send_copy(1, "clean"));
  });
  CHECK(text_of(ok(ok(pair.listener.accept()).recv(1))) == "clean");
  pair.finish();
}

}  // namespace ferry::testing
