// An all-to-all shuffle: each rank makes random keys, and sends each to the rank that owns it.
// Run it under mpirun, srun or a torchrun-style launcher. By itself it starts four processes.

#include <algorithm>
#include <ferry/ferry.hpp>
#include <iostream>
#include <random>

#include "launch.hpp"

namespace {

using Key = std::uint64_t;

constexpr std::size_t keys_per_rank = 1'000'000;

/// The keys that this rank owns.
ferry::Task<ferry::Result<std::vector<Key>>> shuffle(const ferry::Group& group) {
  const auto ranks = static_cast<std::size_t>(group.size());
  std::vector<std::vector<Key>> partitions(ranks);
  std::mt19937_64 random(static_cast<Key>(group.rank()));
  for (std::size_t count = 0; count < keys_per_rank; ++count) {
    const Key key = random();
    partitions[key % ranks].push_back(key);
  }

  // The vectors change owner without a copy, and `close` reports a send that has failed.
  int owner = 0;
  for (auto& keys : partitions)
    group.send(owner++, "keys", ferry::Buffer::adopt(std::move(keys))).detach();

  std::vector<Key> owned;
  for (int rank = 0; rank < group.size(); ++rank) {
    FERRY_CO_TRY(const ferry::Message message, co_await group.recv(rank, "keys"));
    FERRY_CO_TRY(const auto keys, message.data.view<Key>());
    owned.insert(owned.end(), keys.begin(), keys.end());
  }
  co_return owned;
}

/// Rank 0 adds up how many keys have reached their owners.
ferry::Task<ferry::Result<void>> run_rank(ferry::Group group) {
  FERRY_CO_TRY(const auto keys, co_await shuffle(group));
  const auto is_own = [&group](Key key) {
    return key % static_cast<Key>(group.size()) == static_cast<Key>(group.rank());
  };
  FERRY_CO_TRY(co_await group.send_value(0, "count", std::ranges::count_if(keys, is_own)));
  if (group.rank() == 0) {
    std::ptrdiff_t total = 0;
    for (int rank = 0; rank < group.size(); ++rank) {
      FERRY_CO_TRY(const auto count, co_await group.recv_value<std::ptrdiff_t>(rank, "count"));
      total += count;
    }
    std::cout << total << " keys reached their owners among " << group.size() << " ranks\n";
  }
  FERRY_CO_TRY(co_await group.barrier());
  co_return co_await std::move(group).close();
}

}  // namespace

int main() {
  if (!has_launcher()) return launch(4);
  const auto context = ferry::Context::create().expect("start ferry");
  const auto worker = context.local_worker().expect("make a local worker");
  const auto run = [&worker](ferry::Group group) {
    return worker.block_on(run_rank, std::move(group));
  };
  const auto outcome = ferry::Group::join(worker).wait().and_then(run);
  if (!outcome) std::cerr << "shuffle: " << outcome.error().message() << '\n';
  return outcome ? 0 : 1;
}
