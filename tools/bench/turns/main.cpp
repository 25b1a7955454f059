// Runs a plain loop for callgrind to count. Both ends are local workers of one thread, which gives
// them turns alternately, so neither spins or sleeps while it waits for the other. A turn can still
// find no work. The program prints how many did, and ends with some more, to show what they cost.
//
// To see where one end's instructions go:
//   valgrind --tool=callgrind --toggle-collect='*sender_turn*' ferry-bench-turns shm stream 20000

#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <ctime>
#include <iostream>
#include <string>

#include "tools/bench/plain_loops.hpp"

namespace {

using namespace ferry;
using namespace ferry::bench;

constexpr long nanoseconds_per_second = 1'000'000'000;

/// About as long as a short turn takes without callgrind.
constexpr long nanoseconds_per_reading = 250;

/// Once this is set, it is the thread's monotonic clock.
thread_local timespec simulated_time{};

// Callgrind tells the turns apart by the names of these functions.

[[gnu::noinline]] std::size_t sender_turn(const Worker& worker) {
  return worker.progress().expect("run the sender");
}

[[gnu::noinline]] std::size_t receiver_turn(const Worker& worker) {
  return worker.progress().expect("run the receiver");
}

[[gnu::noinline]] void idle_turn_of_sender(const Worker& worker) {
  worker.progress().expect("let the sender idle");
}

[[gnu::noinline]] void idle_turn_of_receiver(const Worker& worker) {
  worker.progress().expect("let the receiver idle");
}

std::size_t uncounted_turn(const Worker& worker) {
  return worker.progress().expect("run a worker");
}

struct IdleTurns {
  std::uint64_t sender = 0;
  std::uint64_t receiver = 0;
};

void run(const std::string& link, Loop loop, std::uint64_t count) {
  // Heartbeats follow the real clock, so none may fall into the run.
  const Context context = Context::create(Config()
                                              .set("transports", link)
                                              .set("heartbeat_timeout", std::chrono::hours(1))
                                              .set("log_level", "off"))
                              .expect("start");
  const Worker sender = context.local_worker().expect("make a worker");
  const Worker receiver = context.local_worker().expect("make a worker");
  const Listener listener = receiver.listen("127.0.0.1:0").wait().expect("listen");
  const Endpoint peer = sender.connect(listener.address()).wait().expect("connect");
  answer_plain_loops(listener.accept().wait().expect("accept"));

  const auto alternate = [&](std::uint64_t messages, auto turn_of_sender, auto turn_of_receiver) {
    auto running = sender.spawn(plain_loop(peer, loop, 8, messages));
    IdleTurns idle;
    while (!running.ready()) {
      if (turn_of_sender(sender) == 0) ++idle.sender;
      if (turn_of_receiver(receiver) == 0) ++idle.receiver;
    }
    running.wait().expect("run the loop");
    return idle;
  };
  ::clock_gettime(CLOCK_MONOTONIC, &simulated_time);
  alternate(count / 2 + 1, uncounted_turn, uncounted_turn);
  const IdleTurns idle = alternate(count, sender_turn, receiver_turn);
  while (uncounted_turn(sender) + uncounted_turn(receiver) > 0) {
  }
  // Too few for a worker to park its link, which would change what a turn costs.
  for (int turn = 0; turn < 100; ++turn) {
    idle_turn_of_sender(sender);
    idle_turn_of_receiver(receiver);
  }
  simulated_time = {};
  std::cout << idle.sender << ' ' << idle.receiver
            << " turns of the sender and the receiver found no work\n"
            << std::flush;
}

}  // namespace

/// Replaces the C library's. A worker checks its descriptors and parks its links by the clock, so
/// on the real one the count would depend on how slowly callgrind runs, and on the machine's load.
extern "C" int clock_gettime(clockid_t clock_id, timespec* tp) noexcept {
  if (clock_id == CLOCK_MONOTONIC_COARSE && simulated_time.tv_sec != 0) {
    // Its ticks would fall at other points of each run, so it stands still.
    *tp = {};
    return 0;
  }
  if (clock_id != CLOCK_MONOTONIC || simulated_time.tv_sec == 0)
    return static_cast<int>(::syscall(SYS_clock_gettime, clock_id, tp));
  simulated_time.tv_nsec += nanoseconds_per_reading;
  if (simulated_time.tv_nsec >= nanoseconds_per_second)
    simulated_time = {simulated_time.tv_sec + 1, simulated_time.tv_nsec - nanoseconds_per_second};
  *tp = simulated_time;
  return 0;
}

int main(int argc, char** argv) {
  const auto* name = argc == 4 ? std::ranges::find(loop_names, argv[2]) : loop_names.end();
  if (name == loop_names.end()) {
    std::cerr << "usage: ferry-bench-turns shm|tcp LOOP COUNT, where LOOP is one of:";
    for (const std::string_view each : loop_names) std::cerr << ' ' << each;
    std::cerr << '\n';
    return 2;
  }
  run(argv[1], static_cast<Loop>(name - loop_names.begin()), std::stoull(argv[3]));
}
