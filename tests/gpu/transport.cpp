// The cuda transport's actor.

#include <csignal>

#include "tests/gpu/cuda.hpp"
#include "tests/support/transport_actor.hpp"

namespace ferry::testing {
namespace {

const Options with_ipc{{"transports", "shm"}, {"log_level", "error"}, long_fetch_grace};

std::uint64_t cuda_counter(const Worker& worker, const std::string& name) {
  return status_of(worker, "cuda").counters.at(name);
}

void check_gpu_echo(const Endpoint& peer) {
  ok(peer.send(1, gpu_pattern(mib, 3)));
  CHECK(holds_pattern(ok(peer.recv(1, default_allocator, gpu())).data, mib, 3));
}

}  // namespace

TEST_CASE(
    "a fault of the GPU fails its copies and restarts the transport once, with empty caches") {
  if (lacks_standin()) return;
  const Pair pair(with_ipc, echo_through_gpu);
  check_gpu_echo(pair.peer());
  CHECK(cuda_counter(pair.worker, "open_handles") == 1);
  const Bytes source = gpu_pattern(mib).freeze();
  Buffer target = gpu_pattern(mib, 1);

  // More failures than the restart limit allows.
  standin("workers_may_wait", 1);
  standin("events_fail", 1);
  for (int attempt = 0; attempt < 12; ++attempt) {
    auto failed = pair.worker.copy(source, std::move(target)).wait();
    REQUIRE_FALSE(failed.ok());
    target = std::move(failed.error().buffer);
    REQUIRE(target.size() == mib);
  }
  standin("events_fail", 0);
  const TransportStatus status = status_of(pair.worker, "cuda", 1);
  CHECK(status.restarts == 1);
  CHECK(status.devices == ok(gpu_names()));
  CHECK(status.counters.at("open_handles") == 0);
  check_gpu_echo(pair.peer());
}

TEST_CASE("killing the cuda transport ends the endpoints that have used a GPU and no others") {
  Pair pair(with_ipc, echo_through_gpu);
  const Loopback host_only(pair.worker);
  check_gpu_echo(pair.peer());
  CHECK(cuda_counter(pair.worker, "endpoints") == 1);
  caf::anon_send_exit(transport_actor(pair.worker, "cuda"), caf::exit_reason::kill);
  check_mentions(pair.await_ending(), "the cuda transport failed");
  ok(host_only.client.flush());
  status_of(pair.worker, "cuda", 1);
  pair.add(echo_through_gpu);
  check_gpu_echo(pair.endpoints.back());
}

TEST_CASE("the quarantine outlasts a restart of its transport and the end of its worker") {
  Pair pair(with_ipc, echo_through_gpu);
  const Freed freed;
  {
    const Bytes bytes = own_gpu_pattern(mib, 0, freed.callback()).freeze();
    ok(pair.peer().send(1, bytes));
    ok(pair.peer().recv(1));
    pair.process().signal(SIGSTOP);
    pair.take_peer().abort();
    while (cuda_counter(pair.worker, "peers_in_quarantine") == 0) {
    }
  }
  caf::anon_send_exit(transport_actor(pair.worker, "cuda"), caf::exit_reason::kill);
  CHECK(status_of(pair.worker, "cuda", 1).counters.at("peers_in_quarantine") == 1);
  ok(pair.worker.clone().close());
  CHECK_FALSE(freed.yet());
  pair.process().signal(SIGCONT);
  freed.await();
}

TEST_CASE("the exit of a process does not wait for a frozen peer that has its memory mapped") {
  const Routine lender = [](const auto&) {
    // Registered first, so that it runs after the reclaimer's exit handler.
    static std::chrono::steady_clock::time_point exit_began;
    std::atexit([] {
      if (std::chrono::steady_clock::now() - exit_began >= 2s) std::_Exit(3);
    });
    // Never destroyed, so that the peer stays frozen until this process has gone.
    static Pair* const pair = new Pair(with_ipc, echo_through_gpu);
    check_gpu_echo(pair->peer());
    pair->process().signal(SIGSTOP);
    pair->take_peer().abort();
    ok(std::move(pair->context).shutdown());
    exit_began = std::chrono::steady_clock::now();
  };
  const Outcome outcome = run(command_for(lender));
  CHECK_MESSAGE(outcome.status == 0, outcome.output);
}

}  // namespace ferry::testing
