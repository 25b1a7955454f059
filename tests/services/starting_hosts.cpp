// Forming a group across hosts, which are namespaces that the test's own process routes between.

#include <sys/socket.h>

#include "tests/services/starting.hpp"
#include "tests/support/raw_socket.hpp"

namespace ferry::testing::starting {
namespace {

/// It has the addresses 10.0.`number`.2 and fd00:`number`::2, and maps its own name to 127.0.1.1.
class Machine {
 public:
  Machine(const std::string& name, int number)
      : holder_({"unshare", "--net", "--mount", "--uts", "sh", "-ec",
                 std::string(private_names) + "hostname " + name + "; echo 127.0.1.1 " + name +
                     " >> /etc/hosts; echo ready; exec sleep infinity"}) {
    REQUIRE(holder_.read_line() == "ready");
    connect(number);
    shell("ip route add default via 10.0." + std::to_string(number) + ".1");
  }
  ~Machine() { holder_.kill(); }

  /// Adds an interface on the network 10.0.`number`.0.
  void connect(int number) const {
    const std::string text = std::to_string(number);
    run_script("n=" + text + "; ip link add name net$n type veth peer name eth$n netns " + id() +
               "; ip address add 10.0.$n.1/24 dev net$n; ip link set net$n up");
    shell("n=" + text + "; ip address add 10.0.$n.2/24 dev eth$n; ip link set eth$n up");
  }

  void keep_only_ipv6(int number) const {
    const std::string set = "n=" + std::to_string(number) + "; ";
    run_script(set +
               "ip address add fd00:$n::1/64 dev net$n nodad; "
               "ip address add fe80::1/64 dev net$n nodad");
    shell(set +
          "ip -4 address flush dev eth$n; ip address add fd00:$n::2/64 dev eth$n nodad; "
          "ip -6 route add default via fd00:$n::1");
  }

  void shell(const std::string& script) const { run_script(script, enter()); }
  [[nodiscard]] std::string id() const { return std::to_string(holder_.id()); }
  [[nodiscard]] Words enter() const {
    return {"nsenter", "--net", "--mount", "--uts", "--target", id()};
  }

 private:
  Process holder_;
};

Words job_of(int size, const std::string& master) {
  return {"MASTER_ADDR=" + master, "MASTER_PORT=29500", "WORLD_SIZE=" + std::to_string(size),
          "FERRY_SECRET=for the tests of starting"};
}

/// Adds nftables rules to a hook of the router.
void add_rules(const std::string& type, const std::string& hook, const std::string& rules) {
  run_script("nft 'table ip router { chain " + hook + " { type " + type + " hook " + hook +
             " priority 0; " + rules + "; }; }'");
}

/// Runs `routine` as the router, in a network of its own. `needs` is a script that must succeed.
void as_router(Routine routine, const std::string& needs = "true") {
  const Words enter{"unshare", "--user", "--map-root-user", "--net", "--mount", "sh", "-ec"};
  const Words path{"PATH=/usr/sbin:/usr/bin:/sbin:/bin"};
  const std::string prepare =
      std::string(private_names) + "echo 1 > /proc/sys/net/ipv4/ip_forward; ";
  const std::string probe =
      prepare + "ip link add name one type veth peer name other; nft add table ip probe; " + needs;
  if (const Outcome outcome = run(enter + Words{probe}, path); outcome.status != 0)
    return skip("it needs user namespaces, veth and nftables: " + outcome.output);
  const Outcome outcome =
      run(enter + Words{prepare + "exec \"$@\"", "sh"} + command_for(routine), path);
  CHECK_MESSAGE(outcome.status == 0, outcome.output);
}

void meet_across_hosts_by_loopback(const Words& /*arguments*/) {
  const Machine head("head", 1);
  const Machine other("other", 2);
  other.shell("echo 10.0.1.2 head >> /etc/hosts");
  for (const char* at_head : {"head", "localhost", "127.0.0.1"}) {
    Rank master(0, job_of(3, at_head), head.enter());
    Rank neighbour(1, job_of(3, at_head), head.enter());
    Rank remote(2, job_of(3, "head") + Words{"FERRY_WORKER_HOST=other"}, other.enter());
    for (Rank* rank : {&master, &neighbour, &remote}) rank->check_joins();
  }
}

void meet_with_no_secret(const Words& /*arguments*/) {
  const Machine head("head", 1);
  const Words job = Words{"FERRY_SECRET="} + job_of(2, "head");
  Rank master(0, job, head.enter());
  Rank neighbour(1, job, head.enter());
  for (Rank* rank : {&master, &neighbour}) {
    rank->check_joins();
    const std::string& log = rank->output();
    for (auto at = log.find("listening on"); at < log.size(); at = log.find("listening on", at + 1))
      CHECK(log.substr(at).starts_with("listening on 127."));
  }
  for (const int rank : {0, 1}) {
    check_mentions(Rank(rank, Words{"MASTER_ADDR=10.0.1.2"} + job, head.enter()).output(),
                   "set secret");
  }
}

void follow_a_changing_name(const Words& /*arguments*/) {
  const Machine head("head", 1);
  const Machine other("other", 2);
  add_rules("filter", "prerouting", "ip daddr 10.0.2.1 drop");
  Rank early(1, job_of(2, "service"), other.enter());
  early.await("cannot resolve");
  other.shell("ip route add unreachable 10.0.8.0/24; echo 10.0.8.2 service > /etc/hosts");
  early.await("No route to host");
  // The silent address is on this host's own network, so the resolver puts it first.
  other.shell("printf '10.0.2.1 service\\n10.0.1.2 service\\n' > /etc/hosts");
  Rank master(0, job_of(2, "service"), head.enter());
  for (Rank* rank : {&master, &early}) rank->check_joins();
}

void outlast_a_proxy(const Words& /*arguments*/) {
  std::optional<Rank> early;
  Words job = job_of(2, "127.0.0.1");
  {
    const RawSocket proxy = RawSocket::listen();
    const int on = 1;
    ::setsockopt(proxy.descriptor(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
    job = Words{"MASTER_PORT=" + proxy.address().substr(proxy.address().rfind(':') + 1)} + job;
    early.emplace(1, job);
    for (const std::size_t size : {0U, 1U, 13U}) CHECK(proxy.accept().read(size).size() == size);
  }
  Rank master(0, job);
  master.check_joins();
  early->check_joins();
}

void dial_from_the_dialled_port(const Words& /*arguments*/) {
  run_script("echo 40000 40000 > /proc/sys/net/ipv4/ip_local_port_range");
  const Node node;
  check_mentions(fails(node.worker.connect("127.0.0.1:40000"), Errc::refused),
                 "Connection refused");
  ok(node.worker.listen("127.0.0.1:40000"));
}

/// Makes two groups, so that each of two ranks dials the other once.
void join_and_be_dialled(const Words& /*arguments*/) {
  const Node node;
  for (const int dialler : {0, 1}) {
    auto group = ok(join_or_report(node));
    if (group.rank() == dialler) {
      ok(group.send_copy(1 - dialler, "hello", ""));
    } else {
      ok(node.worker.recv("hello"));
    }
    ok(group.barrier());
    if (dialler == 1) print_success(group);
    ok(std::move(group).close());
  }
}

void meet_through_nat(const Words& /*arguments*/) {
  const Machine head("head", 1);
  const Machine other("other", 2);
  add_rules("nat", "prerouting",
            "ip daddr 192.0.2.1 dnat to 10.0.1.2; "
            "ip daddr 192.0.2.2 tcp dport 31000 dnat to 10.0.2.2:29502");
  add_rules("filter", "forward", "ct status dnat accept; drop");
  const Words job = job_of(2, "192.0.2.1");
  // Rank 0 need not know the address that leads to it.
  for (const char* own : {"MASTER_ADDR=192.0.2.1", "MASTER_ADDR=10.0.1.2"}) {
    Rank master(0, Words{own} + job, head.enter(), join_and_be_dialled);
    Rank remote(1, job + Words{"FERRY_ADVERTISE_HOST=192.0.2.2:31000", "FERRY_WORKER_PORTS=29502"},
                other.enter(), join_and_be_dialled);
    for (Rank* rank : {&master, &remote}) rank->check_joins();
  }
  check_mentions(Rank(0, job + Words{"FERRY_WORKER_HOST=192.0.2.1"}, head.enter()).output(),
                 "for a translated address, set advertise_host");
}

void meet_through_a_firewall(const Words& /*arguments*/) {
  const Machine head("head", 1);
  const Machine other("other", 2);
  add_rules("filter", "forward",
            "tcp dport 29500-29502 accept; tcp sport 29500-29502 accept; drop");
  // The range has no port to spare, and the rank that starts first must leave rank 0 its own.
  const Words job = job_of(3, "10.0.1.2") + Words{"FERRY_WORKER_PORTS=29500-29502"};
  Rank neighbour(1, job, head.enter());
  neighbour.await("waiting for rank 0");
  Rank master(0, job, head.enter());
  Rank remote(2, job, other.enter());
  for (Rank* rank : {&master, &neighbour, &remote}) rank->check_joins();
}

void meet_on_two_networks(const Words& /*arguments*/) {
  const Machine head("head", 1);
  const Machine left("left", 2);
  const Machine right("right", 3);
  head.connect(4);
  head.shell("ip route add 10.0.3.0/24 via 10.0.4.1");
  left.shell("echo 10.0.1.2 head >> /etc/hosts; ip route add unreachable 10.0.4.0/24");
  right.shell("echo 10.0.4.2 head >> /etc/hosts; ip route add unreachable 10.0.1.0/24");
  Rank master(0, job_of(4, "head"), head.enter());
  Rank first(1, job_of(4, "head"), left.enter());
  Rank second(2, job_of(4, "head"), right.enter());
  Rank neighbour(3, job_of(4, "head"), head.enter());
  for (Rank* rank : {&master, &first, &second, &neighbour}) rank->check_joins();
}

void meet_over_ipv6(const Words& /*arguments*/) {
  run_script("echo 1 > /proc/sys/net/ipv6/conf/all/forwarding");
  const Machine head("head", 1);
  const Machine other("other", 2);
  head.keep_only_ipv6(1);
  other.keep_only_ipv6(2);
  other.shell("printf '10.0.1.2 head\\nfd00:1::2 head\\n' >> /etc/hosts");
  const auto meet = [&](const std::string& at_head, const std::string& at_other) {
    Rank master(0, job_of(2, at_head), head.enter());
    Rank remote(1, job_of(2, at_other), other.enter());
    for (Rank* rank : {&master, &remote}) rank->check_joins();
  };
  meet("fd00:1::2", "[fd00:1::2]");
  meet("head", "head");
  head.shell("echo 1 > /proc/sys/net/ipv6/bindv6only");
  meet("head", "head");
}

void meet_through_pmix_across_hosts(const Words& /*arguments*/) {
  const Machine head("head", 1);
  const Machine other("other", 2);
  // Each has the same address on a network of its own, as with Docker's bridge.
  for (const Machine* machine : {&head, &other}) {
    machine->shell(
        "ip link add name inner type veth peer name end; ip address add 172.17.0.1/16 dev inner; "
        "ip link set inner up; ip link set end up; ip route del default; "
        "ip route add default via 172.17.0.2");
    // It stands in for ssh.
    machine->shell("printf '#!/bin/sh\\nshift; exec nsenter --net --mount --uts --target " +
                   other.id() + " sh -c \"$*\"\\n' > /run/remote; chmod +x /run/remote");
  }
  head.shell("ip route add 10.0.2.0/24 via 10.0.1.1; echo 10.0.2.2 other >> /etc/hosts");
  other.shell("ip route add 10.0.1.0/24 via 10.0.2.1");
  const Words mpirun{"mpirun", "--allow-run-as-root", "--bind-to", "none", "--host", "head,other"};
  const Outcome outcome =
      run(head.enter() + mpirun + command_for(join_and_talk),
          {"OMPI_MCA_plm_rsh_agent=/run/remote", "OMPI_MCA_oob_tcp_if_include=10.0.0.0/16",
           "OMPI_MCA_rtc=^hwloc", "TMPDIR=/run", "WORLD_SIZE=2",
           "FERRY_SECRET=for the tests of starting"});
  for (const char* line : {"joined as rank 0 of 2", "joined as rank 1 of 2"})
    check_mentions(outcome.output, line);
  CHECK(outcome.status == 0);
}

}  // namespace

TEST_CASE("a job spans hosts although MASTER_ADDR is loopback on the first") {
  as_router(meet_across_hosts_by_loopback);
}

TEST_CASE("a job with no secret stays on loopback") { as_router(meet_with_no_secret); }

TEST_CASE("a rank follows a name that comes late, changes and has a silent address") {
  as_router(follow_a_changing_name);
}

TEST_CASE("a rank dials again when a proxy hangs up") { as_router(outlast_a_proxy); }

TEST_CASE("a socket that connects to itself is refused, and frees its port") {
  as_router(dial_from_the_dialled_port);
}

TEST_CASE("ranks meet through translated addresses and ports") {
  as_router(meet_through_nat,
            "nft 'table ip probe { chain in { type nat hook prerouting priority "
            "0; ct status dnat accept; dnat to 10.0.0.1; }; }'");
}

TEST_CASE("ranks stay within the ports that a firewall lets through") {
  as_router(meet_through_a_firewall);
}

TEST_CASE("ranks reach a host each on the network that they share with it") {
  as_router(meet_on_two_networks);
}

TEST_CASE("ranks meet on hosts that have only IPv6") {
  as_router(meet_over_ipv6, "ip address add fd00::1/64 dev one");
}

TEST_CASE("a job under mpirun spans hosts whose names are loopback") {
#ifdef FERRY_HAS_PMIX
  constexpr const char* needs = "mpirun --version";
#else
  constexpr const char* needs = "echo and a build with PMIx; false";
#endif
  as_router(meet_through_pmix_across_hosts, needs);
}

}  // namespace ferry::testing::starting
