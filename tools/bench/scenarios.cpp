// Ferry's side of the cases that `ferry perf` has no test for.

#include <fmt/core.h>
#include <unistd.h>

#include <ferry/ferry.hpp>

#include "tools/bench/pair.hpp"

namespace ferry::bench {
namespace {

using namespace std::chrono_literals;

constexpr Tag ping_tag = 1;
constexpr Tag bulk_tag = 2;
constexpr std::uint64_t opened_at_once = 400;

Context context_for(const Case& test) {
  return Context::create(Config()
                             .set("transports", test.link == Link::shm ? "shm" : "tcp")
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

Task<Result<void>> drain_bulk(const Endpoint& peer) {
  FERRY_CO_TRY(Buffer inbox, Buffer::allocate(16 << 20));
  while (true) {
    FERRY_CO_TRY(Filled filled, co_await peer.recv_into(bulk_tag, std::move(inbox)));
    inbox = std::move(filled.buffer);
  }
}

Task<Result<void>> pour_bulk(const Endpoint& peer) {
  const Bytes payload = Buffer::adopt(std::string(16 << 20, 'b')).freeze();
  while (true) FERRY_CO_TRY(co_await peer.send_sync(bulk_tag, payload));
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
  auto draining = worker.spawn(drain_bulk(peer));
  static_cast<void>(worker.block_on(answer_pings(peer)));
  static_cast<void>(draining.wait());
  ::_exit(0);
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

double run_ferry_beside(const Case& test, Beside what) {
  const std::string address = free_address();
  const auto client = [&] {
    const Context context = context_for(test);
    const bool afar = what == Beside::another_thread;
    const Worker worker =
        (afar ? context.spawn_worker() : context.local_worker()).expect("make a worker");
    std::vector<Endpoint> idle;
    const Endpoint peer = dial(worker, address);
    if (what == Beside::idle_peers) {
      worker.block_on(open_more(worker, address, 1000, idle)).expect("open");
      worker.sleep(10ms).wait().expect("let them go idle");
    }
    const auto pouring = what == Beside::bulk ? worker.spawn(pour_bulk(peer)) : Future<void>();
    const double seconds = time_per_message(test, [&](std::uint64_t count) {
      if (!afar) return worker.block_on(send_pings(peer, count)).expect("ping");
      for (; count > 0; --count) {
        peer.send_value(ping_tag, count).detach();
        peer.recv(ping_tag).wait().expect("ping");
      }
    });
    peer.clone().abort();
    static_cast<void>(worker.clone().close().wait());
    return seconds;
  };
  return run_pair(client, [&] { serve_first_peer(test, address); });
}

}  // namespace ferry::bench
