#include <sys/resource.h>
#include <unistd.h>

#include <iostream>

#include "tests/commands/programs.hpp"
#include "tests/support/topology.hpp"
#include "tests/verbs/fabric.hpp"

namespace ferry::testing {
namespace {

const Options verbs_or_tcp{{"transports", "verbs, tcp"}, {"log_level", "error"}};

Options with(Options options, const char* name, const char* value) {
  options.emplace_back(name, value);
  return options;
}

/// Checks that with `options` a connection to `address` is TCP, and that verbs alone fails.
void check_falls_back(const Options& options, const std::string& address, const char* cause) {
  const Node either(options);
  const Endpoint peer = ok(either.worker.connect(address));
  CHECK(peer.transport() == "tcp");
  check_mentions(why_not_verbs(peer), cause);
  check_echoes(peer, mib);

  auto alone = Context::create(config_with(with(options, "transports", "verbs")));
  if (!alone) return check_mentions(fails(std::move(alone), Errc::unsupported), cause);
  check_mentions(fails(ok(alone->spawn_worker()).connect(address), Errc::unsupported), cause);
}

void serve_echoes(const std::vector<std::string>& /*arguments*/) {
  const Node node(verbs_or_tcp);
  const Listener listener = ok(node.worker.listen("127.0.0.1:0", [](Endpoint peer) -> Task<void> {
    while (auto message = co_await peer.recv(any_tag))
      peer.send(message->tag, std::move(message->data)).detach();
  }));
  std::cout << listener.address() << '\n' << std::flush;
  ::pause();
}

struct EchoServer {
  ~EchoServer() { process.kill(); }

  Process process{command_for(serve_echoes)};
  std::string address = process.read_line().value_or("");
};

/// Root may lock any amount, so this also becomes another user.
void limit_locked_memory(rlim_t bytes) {
  const rlimit limit{bytes, bytes};
  REQUIRE(::setrlimit(RLIMIT_MEMLOCK, &limit) == 0);
  if (::geteuid() == 0) REQUIRE(::setuid(65534) == 0);
}

/// A machine with the guest's two cores and `near` in one package, and `far` in another.
std::string machine_with(const std::string& near, const std::string& far) {
  const auto adapter = [](const std::string& bus, const std::string& name) {
    return xml::host_bridge(bus + '-' + bus, xml::pci("0000:" + bus + ":00.0", "0207", "15b3:101b",
                                                      xml::rdma_device(name)));
  };
  return xml::machine(
      0x77, 0x7,
      xml::part("Package", 0, 0x33, 0x3,
                xml::numa_group(0) + xml::numa_group(1) + adapter("10", near)) +
          xml::part("Package", 1, 0x44, 0x4, xml::memory_and_core(2) + adapter("20", far)));
}

}  // namespace

TEST_CASE("without a device verbs says so and the others work") {
  const Node node;
  const auto unusable = node.context.transports().at(1).unusable;
  if (!unusable) return skip("this machine has an RDMA device");
  const EchoServer server;
  check_falls_back(verbs_or_tcp, server.address, unusable->c_str());
}

TEST_CASE("verbs is chosen by itself where shared memory is not possible") {
  if (!in_guest()) return;
  const auto as_another_user = [](const std::vector<std::string>& arguments) {
    limit_locked_memory(64 * mib);
    const Node node;
    CHECK(ok(node.worker.connect(arguments.front())).transport() == "verbs");
  };
  const Node node;
  const Listener listener = ok(node.worker.listen("127.0.0.1:0"));
  CHECK(Process(command_for(as_another_user, {listener.address()})).wait() == 0);
}

TEST_CASE("the device and its port and GID and MTU can be chosen") {
  if (!in_guest()) return;
  const EchoServer server;
  const Node usual(verbs_or_tcp);
  CHECK(work_of(ok(usual.worker.connect(server.address))).device == "rxe0:1, GID 1, MTU 4096");

  const Node chosen({{"transports", "Verbs"},
                     {"verbs_device", " RXE1 "},
                     {"verbs_port", "1"},
                     {"verbs_gid", "1"},
                     {"verbs_mtu", "1k"}});
  const Endpoint peer = ok(chosen.worker.connect(server.address));
  CHECK(work_of(peer).device == "rxe1:1, GID 1, MTU 1024");
  check_echoes(peer, 100 * kib);

  check_falls_back(with(verbs_or_tcp, "verbs_device", "mlx5_9"), server.address, "present: rxe");
  check_falls_back(with(verbs_or_tcp, "verbs_port", "2"), server.address, "port 2 of rxe0");
  check_falls_back(with(verbs_or_tcp, "verbs_gid", "99"), server.address, "no GID 99");
  check_falls_back(with(verbs_or_tcp, "verbs_pkey", "0x8002"), server.address, "partition 0x8002");
}

TEST_CASE("the device that is nearest to the worker is the default") {
  if (!in_guest() || skipped_without_hwloc()) return;
  const auto dial = [](const std::vector<std::string>& arguments) {
    const Node node(with(verbs_or_tcp, "verbs_device", "auto"));
    const Endpoint peer = ok(node.worker.connect(arguments.at(0)));
    check_mentions(work_of(peer).device, arguments.at(1));
    check_echoes(peer, kib);
  };
  const EchoServer server;
  for (const auto& [near, far] : {std::pair("rxe0", "rxe1"), std::pair("rxe1", "rxe0")}) {
    const TextFile machine(machine_with(near, far));
    const Process::Options options{{"HWLOC_XMLFILE=" + machine.path()}};
    CHECK(Process(command_for(dial, {server.address, near}), options).wait() == 0);
  }
}

TEST_CASE("a port that is down means TCP") {
  if (!in_guest()) return;
  const EchoServer server;
  const Node earlier(verbs_or_tcp);
  const Fault down = Fault::link_down();
  check_falls_back(verbs_or_tcp, server.address, "is down");
  check_mentions(why_not_verbs(ok(earlier.worker.connect(server.address))), "is down");
}

TEST_CASE("a fabric that does not reach the peer means TCP") {
  if (!in_guest()) return;
  const EchoServer server;
  const Fault cut = Fault::netem("loss 100%");
  check_falls_back(verbs_or_tcp, server.address, "the fabric does not reach the peer");
  const Node again(verbs_or_tcp);
  ok(again.worker.connect(server.address));
  check_mentions(why_not_verbs(ok(again.worker.connect(server.address))), "in the last 30 s");
}

TEST_CASE("a hop with a smaller MTU means TCP and is named") {
  if (!in_guest()) return;
  const EchoServer server;
  // It drops each packet that is larger than its burst.
  const Fault narrow("tc qdisc add dev roce0 root tbf rate 1gbit burst 2000 latency 50ms",
                     "tc qdisc del dev roce0 root");
  const Node node(verbs_or_tcp);
  check_mentions(why_not_verbs(ok(node.worker.connect(server.address))), "none of 4096 bytes");
  const Node lowered(with(verbs_or_tcp, "verbs_mtu", "1024"));
  CHECK(ok(lowered.worker.connect(server.address)).transport() == "verbs");
  const Outcome checked =
      run(program("ferry", {"check", server.address}), {"FERRY_TRANSPORTS=verbs"});
  CHECK(checked.status == 1);
  check_mentions(checked.output, "FERRY_VERBS_MTU=1024");
}

TEST_CASE("a low limit on locked memory means TCP or else copies") {
  if (!in_guest()) return;
  const EchoServer server;
  const auto too_low_for_a_link = [](const std::vector<std::string>& arguments) {
    limit_locked_memory(64 * kib);
    check_falls_back(verbs_or_tcp, arguments.front(), "ulimit -l");
  };
  CHECK(Process(command_for(too_low_for_a_link, {server.address})).wait() == 0);

  const auto too_low_for_a_payload = [](const std::vector<std::string>& arguments) {
    limit_locked_memory(6 * mib);
    const Node node(verbs_or_tcp);
    const Endpoint peer = ok(node.worker.connect(arguments.front()));
    REQUIRE(peer.transport() == "verbs");
    check_echoes(peer, 3 * mib);
    CHECK(work_of(peer).bytes_copied > 6 * mib);
  };
  CHECK(Process(command_for(too_low_for_a_payload, {server.address})).wait() == 0);
}

}  // namespace ferry::testing
