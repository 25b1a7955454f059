// Ferry's side of the cases that `ferry perf` has no test for.

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <ferry/ferry.hpp>
#include <future>
#include <vector>

#include "tools/bench/pair.hpp"
#include "tools/bench/plain_loops.hpp"

namespace ferry::bench {
namespace {

using namespace std::chrono_literals;

constexpr Tag ping_tag = 1;
constexpr std::uint64_t opened_at_once = 400;

Context context_for(const Case& test, Conditions conditions = {}) {
  return Context::create(Config()
                             .set("transports", test.link == Link::shm ? "shm" : "tcp")
                             .set("cross_memory_attach", conditions.cross_memory_attach)
                             .set("log_level", "off"))
      .expect("start");
}

std::string free_address() { return fmt::format("127.0.0.1:{}", LoopbackListener().port()); }

Endpoint dial(const Worker& worker, const std::string& address) {
  while (true) {
    auto peer = worker.connect(address).wait();
    if (peer || peer.error().code() != Errc::refused) return std::move(peer).expect("connect");
  }
}

Task<Result<void>> answer_pings(const Endpoint& peer) {
  while (true) {
    FERRY_CO_TRY(Message message, co_await peer.recv(ping_tag));
    FERRY_CO_TRY(co_await peer.send(ping_tag, std::move(message.data)));
  }
}

Task<Result<void>> send_pings(const Endpoint& peer, std::uint64_t count) {
  for (; count > 0; --count) {
    FERRY_CO_TRY(co_await peer.send_value(ping_tag, count));
    FERRY_CO_TRY(co_await peer.recv(ping_tag));
  }
  co_return {};
}

/// Answers its first peer until that has gone. The others only wait to be accepted.
void serve_first_peer(const Case& test, const std::string& address) {
  const Context context = context_for(test);
  const Worker worker = context.local_worker().expect("make a worker");
  const Listener listener = worker.listen(address).wait().expect("listen");
  const Endpoint peer = listener.accept().wait().expect("accept");
  static_cast<void>(worker.block_on(answer_pings(peer)));
  ::_exit(0);
}

/// Answers on a spawned worker, as a server would, until its peer has gone.
void serve_plain_loops(const Case& test, const std::string& address, Conditions conditions) {
  const Context context = context_for(test, conditions);
  const Worker worker = context.spawn_worker().expect("make a worker");
  std::promise<void> gone;
  const auto on_peer = [&gone](const Endpoint& peer) {
    answer_plain_loops(peer);
    peer.on_close([&gone](const Error&) { gone.set_value(); });
  };
  const Listener listener = worker.listen(address, on_peer).wait().expect("listen");
  gone.get_future().wait();
  ::_exit(0);
}

/// Does not wait for what is still on its way, and ends the tasks that use `peer`.
void hang_up(const Worker& worker, const Endpoint& peer) {
  peer.clone().abort();
  static_cast<void>(worker.clone().close().wait());
}

Task<Result<void>> open_more(const Worker& worker, const std::string& address, std::uint64_t count,
                             std::vector<Endpoint>& peers) {
  for (; count > 0; count -= std::min(count, opened_at_once)) {
    std::vector<Future<Endpoint>> connects(std::min(count, opened_at_once));
    for (auto& connecting : connects) connecting = worker.connect(address);
    std::vector<Future<void>> flushes;
    for (auto& connecting : connects) {
      FERRY_CO_TRY(Endpoint peer, co_await connecting);
      flushes.push_back(peers.emplace_back(std::move(peer)).flush());
    }
    for (auto& flushing : flushes) FERRY_CO_TRY(co_await flushing);
  }
  co_return {};
}

Task<Result<void>> match_last(const Endpoint& from, const Endpoint& to, const Case& test,
                              std::uint64_t count) {
  for (; count > 0; --count) {
    auto receiving = to.recv(TagPattern::masked(test.size << 8, ~std::uint64_t{0xff}));
    FERRY_CO_TRY(co_await from.send_value(test.size << 8 | 1, count));
    FERRY_CO_TRY(co_await receiving);
  }
  co_return {};
}

}  // namespace

double run_ferry_match(const Case& test) {
  const auto client = [&test] {
    const Context context = context_for(test);
    const Worker worker = context.local_worker().expect("make a worker");
    const Listener listener = worker.listen("127.0.0.1:0").wait().expect("listen");
    const Endpoint from = dial(worker, listener.address());
    const Endpoint to = listener.accept().wait().expect("accept");
    std::vector<Future<Message>> others(test.size - 1);
    for (std::uint64_t tag = 0; tag < others.size(); ++tag)
      others[tag] = to.recv(TagPattern::masked(tag << 8, ~std::uint64_t{0xff}));
    return time_per_message(test, [&](std::uint64_t count) {
      worker.block_on(match_last(from, to, test, count)).expect("match");
    });
  };
  return run_pair(client, [] {});
}

double run_ferry_open(const Case& test) {
  const std::string address = free_address();
  const auto client = [&] {
    const Context context = context_for(test);
    const Worker worker = context.local_worker().expect("make a worker");
    std::vector<Endpoint> peers;
    const Endpoint first = dial(worker, address);
    return time_per_message(test, [&](std::uint64_t count) {
      worker.block_on(open_more(worker, address, count, peers)).expect("open");
    });
  };
  return run_pair(client, [&] { serve_first_peer(test, address); });
}

double run_ferry_with_idle_peers(const Case& test, std::uint64_t idle_peers) {
  const std::string address = free_address();
  const auto client = [&] {
    const Context context = context_for(test);
    const Worker worker = context.local_worker().expect("make a worker");
    std::vector<Endpoint> idle;
    const Endpoint peer = dial(worker, address);
    worker.block_on(open_more(worker, address, idle_peers, idle)).expect("open");
    worker.sleep(10ms).wait().expect("let them go idle");
    const double seconds = time_per_message(test, [&](std::uint64_t count) {
      worker.block_on(send_pings(peer, count)).expect("ping");
    });
    hang_up(worker, peer);
    return seconds;
  };
  return run_pair(client, [&] { serve_first_peer(test, address); });
}

double run_plain_loop(const Case& test, Loop loop, Conditions conditions) {
  const std::string address = free_address();
  const auto client = [&] {
    const Context context = context_for(test, conditions);
    const Worker worker = context.local_worker().expect("make a worker");
    const Endpoint peer = dial(worker, address);
    if (conditions.beside_bulk) worker.spawn(send_bulk(peer)).detach();
    const double seconds = time_per_message(test, [&](std::uint64_t count) {
      worker.block_on(plain_loop(peer, loop, test.size, count)).expect("run the loop");
    });
    hang_up(worker, peer);
    return seconds;
  };
  return run_pair(client, [&] { serve_plain_loops(test, address, conditions); });
}

double run_plain_waits(const Case& test, WorkerKind kind) {
  const std::string address = free_address();
  const auto client = [&] {
    const Context context = context_for(test);
    const Worker worker =
        (kind == WorkerKind::local ? context.local_worker() : context.spawn_worker())
            .expect("make a worker");
    const Endpoint peer = dial(worker, address);
    for (std::uint64_t count = test.warmup(); count > 0; --count) echo_by_waiting(peer);
    std::vector<std::chrono::duration<double>> round_trips(test.iters);
    for (auto& round_trip : round_trips) {
      const auto start = std::chrono::steady_clock::now();
      echo_by_waiting(peer);
      round_trip = std::chrono::steady_clock::now() - start;
    }
    hang_up(worker, peer);
    std::ranges::sort(round_trips);
    return round_trips[round_trips.size() / 2].count() / 2;
  };
  return run_pair(client, [&] { serve_plain_loops(test, address, {}); });
}

}  // namespace ferry::bench
