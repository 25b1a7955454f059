#include "tests/support/nodes.hpp"

namespace ferry::testing {
namespace {

void shell(const std::string& script) {
  const Outcome outcome = run({"sh", "-ec", script});
  if (outcome.status != 0) fail_test(script + ": " + outcome.output, __FILE__, __LINE__);
}

/// A network namespace with the address 10.0.`number`.2, which this process's own routes for.
class Host {
 public:
  explicit Host(int number)
      : holder_({"unshare", "--net", "sh", "-c", "echo ready; exec sleep infinity"}),
        subnet_("10.0." + std::to_string(number)) {
    holder_.read_line();
    const std::string link = "host" + std::to_string(number);
    const std::string inside = "nsenter --net --target " + std::to_string(holder_.id());
    shell("ip link add name " + link + " type veth peer name eth0 netns " +
          std::to_string(holder_.id()) + "; ip address add " + subnet_ + ".1/24 dev " + link +
          "; ip link set " + link + " up; " + inside + " sh -ec 'ip address add " + subnet_ +
          ".2/24 dev eth0; ip link set eth0 up; ip route add default via " + subnet_ + ".1'");
  }
  ~Host() { holder_.kill(); }

  [[nodiscard]] Remote start(const ActorNode& node, const Options& options) const {
    return {node,
            options,
            subnet_ + ".2:0",
            {"nsenter", "--net", "--target", std::to_string(holder_.id())}};
  }

 private:
  Process holder_;
  std::string subnet_;
};

Endpoint next_connection(const Observer& observer) {
  std::optional<Endpoint> peer;
  observer.self->receive([&peer](up_atom, const Cell<Endpoint>& cell) { peer = cell.take(); });
  if (!peer) fail_test("the cell is empty", __FILE__, __LINE__);
  return std::move(*peer);
}

void partition_and_heal(const std::vector<std::string>& /*arguments*/) {
  shell("ip link set lo up; echo 1 > /proc/sys/net/ipv4/ip_forward");
  const Options options{{"heartbeat_timeout", "1s"},
                        {"connect_timeout", "500ms"},
                        {"log_level", "error"},
                        {"dial_nodes", "off"},
                        {"secret", "three hosts"}};
  const ActorNode node(options);
  const Host second_host(2);
  const Host third_host(3);
  const Remote second = second_host.start(node, options);
  const Remote third = third_host.start(node, options);
  CHECK(second.endpoint.transport() == "tcp");
  ok(second.endpoint.call("fetch", Buffer::copy_of(third.address)));

  const Observer connection(node);
  const Observer monitor(node);
  ok(spawn_connection(node.worker, third.address, connection.handle(), {10ms, 100ms}));
  const caf::actor direct = ok(lookup(next_connection(connection), "pinned"));
  const caf::actor relayed = second.actor("far");
  CHECK(ok(node.ask<std::int32_t>(relayed, "pid")) == third.process.id());
  monitor.self->monitor(direct);
  auto held = node.ask(direct, "hold");
  ok(node.ask(direct, 1));

  // Cuts this host off from the third, which the second can still reach.
  shell(
      "nft 'add table ip cut; add chain ip cut in { type filter hook input priority 0; }; add "
      "chain ip cut out { type filter hook output priority 0; }; "
      "add rule ip cut in ip saddr 10.0.3.2 drop; add rule ip cut out ip daddr 10.0.3.2 drop'");
  check_mentions(fails(held.wait(), Errc::peer_lost), "heartbeat");
  CHECK(monitor.next_down().code() == Errc::peer_lost);
  connection.self->receive([](down_atom, const caf::error&) {});
  CHECK(ok(node.ask<std::int32_t>(relayed, 2)) == 2);

  shell("nft delete table ip cut");
  const caf::actor healed = ok(lookup(next_connection(connection), "pinned"));
  CHECK(ok(node.ask<std::int32_t>(healed, 3)) == 3);
  CHECK(healed == direct);
  CHECK(monitor.hears_nothing());
}

}  // namespace

TEST_CASE("three hosts go through a partition and its healing") {
  std::vector<std::string> command{"unshare", "--user", "--map-root-user", "--net"};
  const std::vector<std::string> path{"PATH=/usr/sbin:/usr/bin:/sbin:/bin"};
  std::vector<std::string> probe = command;
  probe.insert(
      probe.end(),
      {"sh", "-ec", "ip link add name one type veth peer name other; nft add table ip probe"});
  if (const Outcome outcome = run(probe, path); outcome.status != 0)
    return skip("it needs user namespaces, veth and nftables: " + outcome.output);
  for (std::string& word : command_for(partition_and_heal)) command.push_back(std::move(word));
  const Outcome outcome = run(command, path);
  CHECK_MESSAGE(outcome.status == 0, outcome.output);
}

}  // namespace ferry::testing
