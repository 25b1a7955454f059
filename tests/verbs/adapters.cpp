// Several adapters, their options, and GPU memory.

#include <dlfcn.h>

#include "tests/support/rails.hpp"
#include "tests/support/topology.hpp"
#include "tests/verbs/fabric.hpp"
#include "tests/verbs/interposed.hpp"

namespace ferry::testing {
namespace {

/// A second network, which joins rxe2 with rxe3 and nothing else.
Fault second_network() {
  return {
      "ip link add roce2 mtu 4200 type veth peer name roce3 mtu 4200; for n in 2 3; do "
      "ip address add 198.51.100.$n/24 dev roce$n; ip link set roce$n up; "
      "echo 1 >/sys/class/net/roce$n/queues/rx-0/rps_cpus; "
      "ip rule add pref 1 iif lo from 198.51.100.$n to 198.51.100.$((5 - n)) lookup main; "
      "rdma link add rxe$n type rxe netdev roce$n; done; "
      "until [ $(rdma link | grep -c 'state ACTIVE') = 4 ]; do sleep 0.1; done",
      "rdma link delete rxe2; rdma link delete rxe3; ip link delete roce2; for n in 2 3; do "
      "ip rule delete from 198.51.100.$n; done"};
}

Options on_adapters(const char* link, const char* rail, const std::string& windows) {
  return {{"transports", "verbs"},
          {"verbs_device", link},
          {"rails", rail},
          {"verbs_memory_windows", windows},
          {"log_level", "error"}};
}

void echo_on_two_adapters(const std::vector<std::string>& arguments) {
  Side side(on_adapters("rxe1", "rxe3", arguments.at(1)));
  side.endpoints.push_back(ok(side.worker.connect(arguments.at(0))));
  echo(side);
}

struct TwoAdapters : PeerProcesses, Side {
  explicit TwoAdapters(const std::string& windows = "on")
      : Side(on_adapters("rxe0", "RXE2", windows)) {
    const Listener listener = ok(worker.listen("127.0.0.1:0"));
    processes.push_back(std::make_unique<Process>(
        command_for(echo_on_two_adapters, {listener.address(), windows})));
    endpoints.push_back(ok(listener.accept()));
  }
};

bool has_standin() {
  const auto names = gpu_names();
  const bool is_there = names && names->front() == "Stand-in GPU";
  if (!is_there) skip("it needs the stand-in CUDA driver");
  return is_there;
}

std::uint64_t standin_count(const char* name) {
  return reinterpret_cast<std::uint64_t (*)(const char*, std::uint64_t)>(
      ::dlsym(::dlopen("libcuda.so.1", RTLD_NOW), "standin_exchange"))(name, 0);
}

Buffer pattern_on(const char* device, std::size_t size, std::uint64_t seed) {
  return ok(pattern(size, seed).copy_to(ok(Device::named(device))));
}

void check_gpu_echo(const Endpoint& peer, const char* device, std::size_t size) {
  auto receiving = peer.recv_exact(1, pattern_on(device, size, 0));
  ok(peer.send(1, pattern_on(device, size, 1)));
  const Buffer back = ok(ok(receiving.wait()).buffer.copy_to(Device()));
  CHECK(has_pattern(back.bytes(), size, 1));
}

/// The stand-in's first GPU is beside rxe0, and its second beside rxe2.
std::string machine_with_gpus() {
  const auto pair = [](const std::string& bus, const std::string& adapter) {
    return xml::host_bridge(
        bus + '-' + bus,
        xml::pci("0000:" + bus + ":00.0", "0302", "10de:20b0", "") +
            xml::pci("0000:" + bus + ":01.0", "0207", "15b3:101b", xml::rdma_device(adapter)));
  };
  return xml::machine(
      0x77, 0x7,
      xml::part("Package", 0, 0x33, 0x3,
                xml::numa_group(0) + xml::numa_group(1) + pair("3b", "rxe0")) +
          xml::part("Package", 1, 0x44, 0x4, xml::memory_and_core(2) + pair("af", "rxe2")));
}

}  // namespace

TEST_CASE("the options reach the queue pair and its retries outlast the heartbeat timeout") {
  if (!has_adapters()) return;
  {
    const Pair pair(each_link(), echo);
    const ibv_qp_attr& sending = interposed.when_ready_to_send;
    CHECK((sending.retry_cnt + 1) *
              std::chrono::nanoseconds(std::int64_t{4096} << sending.timeout) >=
          10s);
    CHECK(sending.rnr_retry == 7);
    check_echoes(pair.peer(), 100 * kib);
    CHECK((interposed.last_access & IBV_ACCESS_RELAXED_ORDERING) != 0);
  }
  const Pair pair(each_link({{"verbs_traffic_class", " 0x6A "},
                             {"verbs_service_level", "3"},
                             {"verbs_pkey", "0xffff"},
                             {"verbs_retries", "4"},
                             {"verbs_retry_timeout", "250 ms"}}),
                  echo);
  CHECK(interposed.when_ready_to_receive.ah_attr.grh.traffic_class == 106);
  CHECK(interposed.when_ready_to_receive.ah_attr.sl == 3);
  CHECK(interposed.when_ready_to_send.retry_cnt == 4);
  CHECK(interposed.when_ready_to_send.timeout == 16);
  check_echoes(pair.peer(), 100 * kib);
}

TEST_CASE("fork is made safe on a kernel that needs it") {
  if (!has_adapters()) return;
  interposed.kernel_is_old = true;
  const Node node(each_link());
  CHECK(interposed.fork_is_initialized);
  interposed.kernel_is_old = false;
}

TEST_CASE("a child starts while blocks are registered and leaves them so") {
  if (!has_adapters()) return;
  const Pair pair(each_link(), echo);
  for (int round = 0; round < 3; ++round) {
    check_echoes(pair.peer(), 100 * kib);
    CHECK(output_of("echo forked") == "forked\n");
  }
}

TEST_CASE("the next device is tried when the first does not reach the peer") {
  if (!in_guest()) return;
  const Fault network = second_network();
  const Node only_rxe3({{"transports", "verbs"}, {"verbs_device", "rxe3"}});
  const Node any({{"transports", "verbs"}, {"verbs_device", "auto"}, {"connect_timeout", "30s"}});
  for (const bool any_dials : {true, false}) {
    const Listener listener = ok((any_dials ? only_rxe3 : any).worker.listen("127.0.0.1:0"));
    const Endpoint client = ok((any_dials ? any : only_rxe3).worker.connect(listener.address()));
    const Endpoint server = ok(listener.accept());
    check_mentions(work_of(any_dials ? client : server).device, "rxe2");
    ok(client.send(1, pattern(100 * kib)));
    CHECK(has_pattern(ok(server.recv(1)), 100 * kib));
  }
}

TEST_CASE("a payload is spread over two adapters and survives the loss of one") {
  if (!in_guest()) return;
  const Fault network = second_network();
  const TwoAdapters pair(without_windows.second);
  const Endpoint& peer = pair.peer();
  echo_until_all_rails_carry(peer, 2, 2 * mib + 3);
  check_mentions(to_string(ok(peer.describe())), "rail verbs rxe2:1: up");
  {
    const Fault slow("for n in 0 2; do tc qdisc add dev roce$n root netem rate 40mbit; done",
                     "for n in 0 2; do tc qdisc del dev roce$n root; done");
    const std::uint64_t before = rails_of(peer).at(1).bytes_sent;
    auto sending = peer.send(1, pattern(12 * mib, 7));
    while (rails_of(peer).at(1).bytes_sent == before) ok(pair.worker.sleep(1ms));
    output_of("tc qdisc change dev roce2 root netem loss 100%");
    ok(sending.wait());
    CHECK(has_pattern(ok(peer.recv(1)), 12 * mib, 7));
    CHECK(rails_of(peer).at(1).failures > 0);
  }
  echo_until_all_rails_carry(peer, 2, 2 * mib);
  // With nothing under way, only the receiver's key shows that it has failed.
  const Fault cut("tc qdisc add dev roce3 root netem loss 100%", "tc qdisc del dev roce3 root");
  check_spread_echo(peer, 2 * mib, 8);
}

TEST_CASE("GPU memory goes by dmabuf over the adapter that is nearest to it") {
  if (!in_guest() || !has_standin() || skipped_without_hwloc()) return;
  const Fault network = second_network();
  const Routine routine = [](const auto&) {
    const TwoAdapters pair;
    const Endpoint& peer = pair.peer();
    echo_until_all_rails_carry(peer, 2, 2 * mib);
    for (std::size_t near = 0; near < 2; ++near) {
      const auto before = rails_of(peer);
      check_gpu_echo(peer, near == 0 ? "cuda:0" : "cuda:1", 2 * mib);
      const auto after = rails_of(peer);
      // The other adapter helps only if a key is late, as it can be in a slow guest.
      CHECK(after[near].bytes_sent - before[near].bytes_sent >= mib);
      CHECK(after[near].bytes_received - before[near].bytes_received >= mib);
      if (near == 0) CHECK(after[1].bytes_sent == before[1].bytes_sent);
    }
    CHECK(ok(peer.describe()).gpu.staged == 0);
    CHECK(standin_count("sync_memops") > 0);

    check_gpu_echo(peer, "cuda:0", 100 * kib);
    const std::uint64_t registrations = work_of(peer).registrations;
    for (int round = 0; round < 5; ++round) check_gpu_echo(peer, "cuda:0", 100 * kib);
    CHECK(work_of(peer).registrations == registrations);

    auto receiving = peer.recv_exact(1, pattern_on("cuda:0", mib, 0));
    ok(hold_stream(ok(Device::named("cuda:0")), nullptr, receiving));
    ok(peer.send(1, pattern(mib)));
    ok(receiving.wait());
    CHECK(standin_count("rdma_flushes") > 0);
  };
  const TextFile machine(machine_with_gpus());
  const Process::Options options{{"HWLOC_XMLFILE=" + machine.path(), "TEST_DMABUF=1"}};
  CHECK(Process(command_for(routine), options).wait() == 0);
}

}  // namespace ferry::testing
