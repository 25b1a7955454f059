// The client owns a pool of blocks. For each request it tells the server which 4 MiB to put or get,
// and waits for its answer. With a key for each request it also grants and revokes, and the server
// opens and drops the key.

#include "tools/bench/key_rows.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <ferry/ferry.hpp>
#include <numeric>
#include <random>

#include "tools/bench/pair.hpp"

namespace ferry::bench {
namespace {

constexpr std::size_t block_size = 64 << 10;
constexpr std::size_t blocks_per_request = 64;
constexpr std::size_t request_size = block_size * blocks_per_request;
constexpr std::size_t pool_size = std::size_t{256} << 20;

enum class Keys : std::uint8_t { one_for_all, one_for_each };
enum class Blocks : std::uint8_t { scattered, adjacent };

Context context_for_keys(const Case& test) {
  const char* link = test.link == Link::shm ? "shm" : "tcp";
  return Context::create(Config().set("transports", link).set("log_level", "off")).expect("start");
}

/// The ranges of requests that together cover the pool once.
std::vector<std::vector<ByteRange>> requests_over_pool(Blocks blocks) {
  const std::size_t size = blocks == Blocks::scattered ? block_size : request_size;
  std::vector<std::size_t> order(pool_size / size);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::shuffle(order, std::mt19937(1));
  std::vector<std::vector<ByteRange>> requests(pool_size / request_size);
  for (std::size_t index = 0; index < order.size(); ++index)
    requests[index % requests.size()].push_back({order[index] * size, size});
  return requests;
}

Task<Result<void>> request_with_key(const Endpoint& peer, const Region& pool,
                                    const std::vector<ByteRange>& ranges) {
  auto granting = ranges.size() == 1
                      ? pool.grant(Rights::read_write, ranges[0].offset, ranges[0].size)
                      : pool.grant(Rights::read_write, ranges);
  FERRY_CO_TRY(const RegionKey key, co_await granting);
  FERRY_CO_TRY(co_await peer.send_value("request", key));
  FERRY_CO_TRY(co_await peer.recv("done"));
  co_return co_await pool.revoke(key);
}

Task<Result<void>> request_with_offsets(const Endpoint& peer,
                                        const std::vector<ByteRange>& ranges) {
  std::vector<Transfer> batch;
  batch.reserve(ranges.size());
  for (const auto& [offset, size] : ranges) batch.push_back({batch.size() * size, offset, size});
  FERRY_CO_TRY(co_await peer.send_copy("request", std::as_bytes(std::span(batch))));
  FERRY_CO_TRY(co_await peer.recv("done"));
  co_return {};
}

Task<Result<void>> serve_key_requests(const Endpoint& peer, Verb verb, Keys keys) {
  FERRY_CO_TRY(const Region local, peer.worker().allocate_region(request_size));
  const auto transfer = [&](const RemoteRegion& remote, std::span<const Transfer> batch) {
    return verb == Verb::put ? remote.put_batch(local, batch) : remote.get_batch(local, batch);
  };
  const std::array whole{Transfer{0, 0, request_size}};
  while (keys == Keys::one_for_each) {
    FERRY_CO_TRY(const RegionKey key, co_await peer.recv_value<RegionKey>("request"));
    FERRY_CO_TRY(const RemoteRegion remote, co_await peer.open(key));
    FERRY_CO_TRY(co_await transfer(remote, whole));
    FERRY_CO_TRY(co_await peer.send_copy("done", ""));
  }
  FERRY_CO_TRY(const RegionKey key, co_await peer.recv_value<RegionKey>("key"));
  FERRY_CO_TRY(const RemoteRegion remote, co_await peer.open(key));
  while (true) {
    FERRY_CO_TRY(const Message request, co_await peer.recv("request"));
    std::vector<Transfer> batch(request.data.size() / sizeof(Transfer));
    std::ranges::copy(request.data.bytes(), std::as_writable_bytes(std::span(batch)).begin());
    FERRY_CO_TRY(co_await transfer(remote, batch));
    FERRY_CO_TRY(co_await peer.send_copy("done", ""));
  }
}

double time_key_requests(const Case& test, const Endpoint& peer, Blocks blocks, Keys keys) {
  const Worker worker = peer.worker();
  const Region pool = worker.allocate_region(pool_size).expect("allocate");
  std::ranges::fill(unsafe::view(pool), std::byte{1});
  if (keys == Keys::one_for_all) {
    const RegionKey key = pool.grant(Rights::read_write).wait().expect("grant");
    peer.send_value("key", key).wait().expect("send the key");
  }
  const auto requests = requests_over_pool(blocks);
  const auto run = [&](std::uint64_t count) {
    for (std::size_t index = 0; index < count; ++index) {
      const auto& ranges = requests[index % requests.size()];
      worker
          .block_on(keys == Keys::one_for_each ? request_with_key(peer, pool, ranges)
                                               : request_with_offsets(peer, ranges))
          .expect("request");
    }
  };
  // The server's first use of a page faults, whichever kind of key it has.
  run(requests.size());
  return time_per_message(test, run);
}

double run_key_requests(const Case& test, Blocks blocks, Keys keys) {
  const std::string address = fmt::format("127.0.0.1:{}", LoopbackListener().port());
  const auto client = [&] {
    const Context context = context_for_keys(test);
    const Worker worker = context.local_worker().expect("make a worker");
    const Listener listener = worker.listen(address).wait().expect("listen");
    return time_key_requests(test, listener.accept().wait().expect("accept"), blocks, keys);
  };
  const auto server = [&] {
    const Context context = context_for_keys(test);
    const Worker worker = context.local_worker().expect("make a worker");
    auto peer = worker.connect(address).wait();
    while (peer == Errc::refused) peer = worker.connect(address).wait();
    const Endpoint owner = std::move(peer).expect("connect");
    static_cast<void>(worker.block_on(serve_key_requests(owner, test.verb, keys)));
    ::_exit(0);
  };
  return run_pair(client, server);
}

Row key_row(Link link, Verb verb, Blocks blocks) {
  const auto with = [blocks](Keys keys) {
    return [=](const Case& test) { return run_key_requests(test, blocks, keys); };
  };
  return {
      fmt::format("{}, a key for each {} of {}", name_of(link), verb == Verb::put ? "put" : "get",
                  blocks == Blocks::scattered ? "64 × 64 KiB" : "4 MiB"),
      {link, Pattern::one_by_one, request_size, link == Link::shm ? 256U : 64U, verb},
      {{"Ferry with one key", with(Keys::one_for_all)}},
      {"Ferry", with(Keys::one_for_each)}};
}

}  // namespace

std::vector<Row> key_rows() {
  std::vector<Row> all;
  for (const Verb verb : {Verb::put, Verb::get}) {
    all.push_back(key_row(Link::shm, verb, Blocks::scattered));
    all.push_back(key_row(Link::shm, verb, Blocks::adjacent));
    all.push_back(key_row(Link::tcp, verb, Blocks::scattered));
  }
  return all;
}

}  // namespace ferry::bench
