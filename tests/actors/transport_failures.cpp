// Failures that the system causes. Those of verbs and cuda are with the tests that have the
// devices.

#include <sys/resource.h>

#include <fstream>
#include <future>

#include "tests/support/transport_actor.hpp"

namespace ferry::testing {
namespace {

void set_soft_limit(decltype(RLIMIT_DATA) resource, rlim_t value) {
  rlimit limit{};
  REQUIRE(::getrlimit(resource, &limit) == 0);
  limit.rlim_cur = std::min(value, limit.rlim_max);
  REQUIRE(::setrlimit(resource, &limit) == 0);
}

std::size_t data_in_use() {
  std::ifstream status("/proc/self/status");
  for (std::string word; status >> word && word != "VmData:";) {
  }
  std::size_t kibibytes = 0;
  status >> kibibytes;
  return kibibytes * kib;
}

void check_carries(const Loopback& ends, std::string_view transport) {
  CHECK(ends.client.transport() == transport);
  ok(ends.client.send_copy(1, "carried"));
  CHECK(text_of(ok(ends.server.recv(1))) == "carried");
}

void lose_shared_memory(const std::vector<std::string>& /*arguments*/) {
  const Node node({{"transports", "shm,tcp"}, {"log_level", "error"}});
  const Loopback before(node.worker);
  set_soft_limit(RLIMIT_FSIZE, 0);
  check_carries(Loopback(node.worker), "tcp");
  while (ok(node.worker.describe()).restarts < 2) {
  }
  const Loopback meanwhile(node.worker);
  check_mentions(to_string(ok(meanwhile.client.describe())), "it was restarting");
  check_mentions(to_string(ok(meanwhile.client.describe())), "ulimit -f");
  check_carries(before, "shm");

  set_soft_limit(RLIMIT_FSIZE, RLIM_INFINITY);
  CHECK(status_of(node.worker, "shm", 2).counters.at("endpoints") == 2);
  check_carries(Loopback(node.worker), "shm");
  CHECK(status_of(node.worker, "tcp").restarts == 0);
}

void run_out_of_tcp_buffers(const std::vector<std::string>& /*arguments*/) {
  const Node node({{"transports", "shm,tcp"}, {"log_level", "error"}});
  const Node peer({{"transports", "tcp"}, {"log_level", "error"}});
  const Loopback over_shm(node.worker);
  const Listener listener = ok(peer.worker.listen("127.0.0.1:0"));
  std::vector<Endpoint> endpoints;
  while (endpoints.size() < 40) endpoints.push_back(ok(node.worker.connect(listener.address())));
  set_soft_limit(RLIMIT_DATA, data_in_use() + 4 * mib);
  // A link gathers all but its first frame of a turn, so each needs a buffer at the same time. The
  // limit is lifted in that turn, since other allocations are not meant to fail.
  std::promise<void> sent;
  node.worker.post([&] {
    for (const Endpoint& endpoint : endpoints) {
      for (const char* text : {"first", "second"}) endpoint.send_copy(1, text).detach();
    }
    set_soft_limit(RLIMIT_DATA, RLIM_INFINITY);
    sent.set_value();
  });
  sent.get_future().wait();
  check_mentions(fails(endpoints.back().recv(1), Errc::peer_lost), "memory");
  ok(endpoints.front().flush());

  CHECK(status_of(node.worker, "tcp", 1).restarts == 1);
  check_carries(over_shm, "shm");
  ok(ok(node.worker.connect(listener.address())).flush());
}

void check_succeeds(Routine routine) {
  const Outcome outcome = run(command_for(routine));
  CHECK_MESSAGE(outcome.status == 0, outcome.output);
}

}  // namespace

TEST_CASE("each transport answers for its state and its counters") {
  const Node node({{"transports", "shm,tcp"}});
  const Node tcp_only({{"transports", "tcp"}});
  const Loopback ends(node.worker);
  const Endpoint over_tcp = ok(tcp_only.worker.connect(ends.listener.address()));
  ok(over_tcp.flush());

  const TransportStatus shm = status_of(node.worker, "shm");
  CHECK(shm.name == "shm");
  CHECK(shm.devices == std::vector<std::string>{"memfd"});
  CHECK(shm.counters ==
        decltype(shm.counters){{"endpoints", 2}, {"links_made", 2}, {"segments_created", 1}});
  const TransportStatus tcp = status_of(node.worker, "tcp");
  CHECK(tcp.counters.at("endpoints") == 1);
  CHECK(tcp.counters.at("idle_buffer_bytes") > 0);
  const TransportStatus cuda = status_of(node.worker, "cuda");
  CHECK(cuda.devices.empty());
  CHECK(cuda.counters.at("endpoints") == 0);
}

TEST_CASE("shm is restarted until shared memory can be made again, and its endpoints go on") {
  check_succeeds(lose_shared_memory);
}

TEST_CASE("tcp is restarted when there is no memory for its buffers") {
#if defined(__has_feature)
#if __has_feature(address_sanitizer) || __has_feature(thread_sanitizer)
  return skip("a sanitizer cannot run under a limit on memory");
#endif
#endif
  check_succeeds(run_out_of_tcp_buffers);
}

}  // namespace ferry::testing
