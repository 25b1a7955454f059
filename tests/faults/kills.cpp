#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <map>
#include <random>
#include <thread>

#include "tests/support/pair.hpp"

namespace ferry::testing {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::array victim_sizes{std::size_t{8}, 300 * kib, 10 * kib,
                                  80 * kib,       mib,       std::size_t{0}};

/// Those in the middle come from the pool.
Buffer payload_of(const Worker& worker, std::size_t size, std::uint64_t seed = 0) {
  return size > 64 * kib && size < mib ? pooled_pattern(worker, size, seed) : pattern(size, seed);
}

/// A short life: a handshake, messages both ways, and a close.
void live_briefly(const std::vector<std::string>& arguments) {
  const Node node({{"log_level", "off"}}, true);
  std::vector<Buffer> payloads;
  payloads.reserve(victim_sizes.size());
  for (const std::size_t size : victim_sizes)
    payloads.push_back(payload_of(node.worker, size, size));
  std::cout << "dialling\n" << std::flush;
  Endpoint peer = ok(node.worker.connect(arguments[0]));
  for (Buffer& payload : payloads) {
    const Tag tag = payload.size();
    peer.send(tag, std::move(payload)).detach();
  }
  std::vector<Message> held;
  held.reserve(victim_sizes.size());
  while (held.size() < victim_sizes.size()) held.push_back(ok(peer.recv(any_tag)));
  ok(std::move(peer).close());
  std::cout << "closed\n" << std::flush;
  ::pause();
}

/// What a process has that a connection could leave behind.
std::pair<std::ptrdiff_t, int> descriptors_and_mappings() {
  int mappings = 0;
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line);)
    mappings += line.find("memfd:ferry") != std::string::npos ? 1 : 0;
  return {std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {}), mappings};
}

class Survivor {
 public:
  explicit Survivor(const Options& options) : pair_(options, echo) {}

  /// Kills a peer `delay` after it begins to dial, or else once it has closed. Returns how long
  /// the operations took to end after that.
  Clock::duration meet_victim(std::optional<Clock::duration> delay) {
    auto accepting = pair_.listener.accept();
    Process victim(command_for(live_briefly, {pair_.listener.address()}),
                   {environment_with(pair_.options)});
    std::optional<Endpoint> peer;
    auto serving = pair_.worker.spawn(serve, std::move(accepting), std::ref(peer));
    REQUIRE(victim.read_line() == "dialling");
    const auto start = Clock::now();
    delay ? std::this_thread::sleep_for(*delay) : static_cast<void>(victim.read_line());
    const auto killed = Clock::now();
    if (!delay) life = killed - start;
    victim.kill();
    // One that died in its handshake is never accepted.
    const bool accepted = ok(pair_.worker.sleep(0s).then([&](const auto&) {
      if (!peer) serving.cancel();
      return peer.has_value();
    }));
    const auto outcome = serving.wait();
    ++fates[!accepted ? "in the handshake" : ok(outcome) ? "in the traffic" : "after it"];
    return Clock::now() - killed;
  }

  void check_bystander() const {
    ok(pair_.peer().send(1, payload_of(pair_.worker, 100 * kib)));
    REQUIRE(has_pattern(ok(pair_.peer().recv(1)), 100 * kib));
  }

  /// The bystander may still hold the last buffer that it has echoed.
  void check_pool() const { CHECK(ok(pair_.worker.describe()).pool.handed_over <= 128 * kib); }

  /// A handshake that had all arrived may conclude after its dialler has died.
  void drop_latecomers() const {
    while (const auto late = pair_.listener.accept().timeout(0s).wait()) discard_unread(*late);
  }

  Clock::duration life{};
  std::map<std::string, int> fates;

 private:
  static void discard_unread(const Endpoint& peer) {
    while (peer.recv(any_tag).wait()) {
    }
  }

  /// Whether any operation failed. Each gives its buffer back, or has every byte right.
  static Task<Result<bool>> serve(Future<Endpoint> accepting, std::optional<Endpoint>& peer) {
    FERRY_CO_TRY(Endpoint accepted, co_await accepting);
    const Endpoint& victim = peer.emplace(std::move(accepted));
    std::vector<Future<void, SendError<Buffer>>> sends;
    std::vector<Future<Filled, RecvError>> receives;
    sends.reserve(victim_sizes.size());
    receives.reserve(victim_sizes.size());
    for (const std::size_t size : victim_sizes) {
      receives.push_back(victim.recv_exact(size, ok(Buffer::allocate(size))));
      sends.push_back(victim.send(2, payload_of(victim.worker(), size)));
    }
    bool failed = false;
    for (std::size_t index = 0; index < victim_sizes.size(); ++index) {
      const std::size_t size = victim_sizes.at(index);
      const auto sent = co_await sends[index];
      const auto received = co_await receives[index];
      CHECK((sent || has_pattern(sent.error().buffer.bytes(), size)));
      CHECK((received ? has_pattern(received->buffer.bytes(), size, size)
                      : received.error().buffer.size() == size));
      failed |= !sent || !received;
    }
    const auto last = co_await victim.recv(any_tag);
    CHECK((last.error().code() == Errc::peer_lost || last.error().code() == Errc::peer_closed));
    co_return failed;
  }

  Pair pair_;
};

void kill_at_random(Options options) {
#ifdef FERRY_NO_BLOCK_CACHE
  const std::size_t rounds = 100;  // Starting a process takes ten times as long.
#else
  const std::size_t rounds = thinned(1000U, 40U);
#endif
  // With no heartbeat to fall back on, only the socket can end anything.
  options.insert(options.end(), {{"heartbeat_timeout", "1h"}, {"log_level", "off"}});
  Survivor survivor(options);
  survivor.check_bystander();
  const auto before = descriptors_and_mappings();
  for (int round = 0; round < 5; ++round) survivor.meet_victim(std::nullopt);
  const std::size_t heap_before = heap_in_use();

  std::mt19937 random(1);
  std::vector<Clock::duration> delays;
  delays.reserve(rounds);
  while (delays.size() < rounds) {
    delays.push_back(survivor.meet_victim(survivor.life * (random() % 1200) / 1000));
    ::alarm(100);
    survivor.drop_latecomers();
    survivor.check_bystander();
  }
  while (descriptors_and_mappings() != before) survivor.drop_latecomers();
  survivor.check_pool();
  // The threads' caches of small blocks may have filled meanwhile.
  CHECK(heap_in_use() < heap_before + 6 * mib);

  std::ranges::sort(delays);
  for (const auto& [fate, count] : survivor.fates) std::cout << count << " died " << fate << '\n';
  std::cout << "the slowest ending took " << delays.back() / 1us << " us\n";
  // The slowest few may have been waiting for a core.
  CHECK(delays[rounds * 9 / 10] < thinned<Clock::duration>(100ms, 5s));
}

}  // namespace

TEST_CASE("peers that are killed at random moments leave nothing behind") {
  kill_at_random(testing_verbs() ? each_link() : Options{{"transports", "shm"}});
}

TEST_CASE("peers that are killed at random moments leave nothing behind on TCP") {
  kill_at_random({{"transports", "tcp"}});
}

TEST_CASE("peers that are killed at random moments leave nothing behind under TLS") {
  kill_at_random({{"transports", "tcp"}, {"secret", "s"}, {"encrypt", "on"}});
}

}  // namespace ferry::testing
