// Runs a plain loop for callgrind to count. Both ends are local workers of one thread, which gives
// them turns alternately, so neither spins or sleeps while it waits for the other.
//
// To see where one end's instructions go:
//   valgrind --tool=callgrind --toggle-collect='*sender_turn*' ferry-bench-turns shm stream 20000

#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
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

// Callgrind counts what these two call. The warm-up goes around them.

[[gnu::noinline]] std::size_t sender_turn(const Worker& worker) {
  return worker.progress().expect("run the sender");
}

[[gnu::noinline]] std::size_t receiver_turn(const Worker& worker) {
  return worker.progress().expect("run the receiver");
}

std::size_t warm_up_turn(const Worker& worker) { return worker.progress().expect("warm up"); }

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
    while (!running.ready()) {
      turn_of_sender(sender);
      turn_of_receiver(receiver);
    }
    running.wait().expect("run the loop");
  };
  ::clock_gettime(CLOCK_MONOTONIC, &simulated_time);
  alternate(count / 2 + 1, warm_up_turn, warm_up_turn);
  alternate(count, sender_turn, receiver_turn);
  simulated_time = {};
}

}  // namespace

/// Replaces the C library's. A worker checks its descriptors and parks its links by the clock, so
/// on the real one the count would depend on how slowly callgrind runs, and on the machine's load.
extern "C" int clock_gettime(clockid_t clock_id, timespec* tp) noexcept {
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
    std::cerr << "usage: ferry-bench-turns shm|tcp stream|echo|one-call|many-calls COUNT\n";
    return 2;
  }
  run(argv[1], static_cast<Loop>(name - loop_names.begin()), std::stoull(argv[3]));
}
