// Payloads that are spread over several TCP connections.

#include "tests/support/rails.hpp"

#include <csignal>
#include <iostream>

#include "tests/support/own_loopback.hpp"
#include "tests/support/pair.hpp"

namespace ferry::testing {
namespace {

Options with_flows(const Options& more = {}) {
  Options options{{"transports", "tcp"}, {"tcp_flows", "3"}, {"log_level", "error"}};
  options.insert(options.end(), more.begin(), more.end());
  return options;
}

void in_shell(const std::string& script) { output_of({"sh", "-ec", script}); }

constexpr const char* drop_on_rail1 =
    "nft 'add table ip cut; add chain ip cut in { type filter hook input priority 0; }; "
    "add rule ip cut in iifname rail1 drop'";
constexpr const char* stop_dropping = "nft delete table ip cut";

/// Another host, joined to this one by links that are limited to those rates in Mbit/s. Link n is
/// called `rail`n on both, and has the subnet 10.1.n.0. That host echoes.
class LinkedHost {
 public:
  explicit LinkedHost(const std::vector<int>& rates)
      : holder_({"unshare", "--net", "sh", "-c", "echo ready; exec sleep infinity"}) {
    holder_.read_line();
    const std::string id = std::to_string(holder_.id());
    const std::string end =
        "ip address add 10.1.$n.$end/24 dev rail$n; ip link set rail$n up; "
        "tc qdisc add dev rail$n root tbf rate ${rate}mbit burst 256k latency 100ms";
    const std::string add_link = "ip link add name rail$n type veth peer name rail$n netns " + id +
                                 "; end=1; " + end + "; end=2 nsenter --net --target " + id +
                                 " sh -ec '" + end + "'";
    for (std::size_t index = 0; index < rates.size(); ++index)
      in_shell("export n=" + std::to_string(index) + " rate=" + std::to_string(rates[index]) +
               "; " + add_link);
  }
  ~LinkedHost() { holder_.kill(); }

  /// The side that dials is the other host's.
  struct Connection : PeerProcesses, Side {
    using Side::Side;
  };

  [[nodiscard]] std::unique_ptr<Connection> connect(const char* rails,
                                                    const char* flows = "1") const {
    const Options options{{"transports", "tcp"},
                          {"secret", "known to both hosts"},
                          {"rails", rails},
                          {"tcp_flows", flows}};
    auto made = std::make_unique<Connection>(options);
    const Listener listener = ok(made->worker.listen("10.1.0.1:0"));
    const Routine dial = [](const std::vector<std::string>& arguments) {
      Side side(Options{});
      side.endpoints.push_back(ok(side.worker.connect(arguments.at(0))));
      while (auto message = side.peer().recv(any_tag).wait()) {
        if (message->tag == Tag(1)) side.peer().send(1, std::move(message->data)).detach();
      }
    };
    std::vector<std::string> command{"nsenter", "--net", "--target", std::to_string(holder_.id())};
    for (std::string& word : command_for(dial, {listener.address()})) command.push_back(word);
    made->processes.push_back(
        std::make_unique<Process>(command, Process::Options{environment_with(options)}));
    made->endpoints.push_back(ok(listener.accept()));
    return made;
  }

 private:
  Process holder_;
};

/// In Mbit/s, of about a second's worth. A busy machine only ever makes a run slower, so it takes
/// the best of several, and stops at `enough`.
double best_rate(const Endpoint& peer, int nominal, double enough) {
  const Bytes payload = pattern(static_cast<std::size_t>(nominal) * 125'000).freeze();
  double best = 0;
  for (int run = 0; run < 6 && best < enough; ++run) {
    const auto start = std::chrono::steady_clock::now();
    ok(peer.send(2, payload));
    ok(peer.flush());
    const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
    best = std::max(best, nominal / time.count());
  }
  return best;
}

void run_in_namespace(Routine routine) {
  std::vector<std::string> command{"unshare", "--user", "--map-root-user", "--net"};
  const std::vector<std::string> path{"PATH=/usr/sbin:/usr/bin:/sbin:/bin"};
  std::vector<std::string> probe = command;
  probe.insert(probe.end(), {"sh", "-ec",
                             "ip link add name one type veth peer name other; tc qdisc add dev one "
                             "root tbf rate 1mbit burst 9k latency 1ms; nft add table ip probe"});
  if (const Outcome outcome = run(probe, path); outcome.status != 0)
    return skip("it needs user namespaces, veth, tbf and nftables: " + outcome.output);
  for (std::string& word : command_for(routine)) command.push_back(std::move(word));
  const Outcome outcome = run(command, path);
  MESSAGE(outcome.output);
  CHECK(outcome.status == 0);
}

}  // namespace

TEST_CASE("large payloads are spread over flows that are as secure as their connection") {
  Options more;
  SUBCASE("in the clear") {}
  SUBCASE("encrypted") { more = {{"secret", "known to the tests"}, {"encrypt", "on"}}; }
  const Pair pair(with_flows(more), echo);
  check_spread_echo(pair.peer(), 8);
  CHECK(std::ranges::count(rails_of(pair.peer()), true, &RailInfo::up) == 1);
  echo_until_all_rails_carry(pair.peer(), 3, 3 * mib + 5);
  for (const RailInfo& rail : rails_of(pair.peer())) CHECK(rail.encrypted == !more.empty());
  check_mentions(to_string(ok(pair.peer().describe())), "rail tcp 127.0.0.1 to 127.0.0.1: up");

  std::vector<Buffer> frames;
  for (const std::size_t size : {std::size_t{3}, mib + 1, 700 * kib, std::size_t{0}, 9 * kib})
    frames.push_back(pattern(size, size));
  const Loopback ends(pair.worker);
  ok(ends.client.send_frames(1, std::move(frames)));
  for (const Buffer& frame : ok(ends.server.recv_frames(1)).frames)
    CHECK(has_pattern(frame.bytes(), frame.size(), frame.size()));
}

TEST_CASE("with one usable port or one willing side a connection works without rails") {
  SUBCASE("the peer offers none") {
    const Node plain({{"transports", "tcp"}});
    const Node node(with_flows());
    const Listener listener = ok(plain.worker.listen("127.0.0.1:0"));
    const Endpoint client = ok(node.worker.connect(listener.address()));
    const Endpoint server = ok(listener.accept());
    ok(client.send(1, pattern(3 * mib)));
    CHECK(has_pattern(ok(server.recv(1)), 3 * mib));
    CHECK(rails_of(client).empty());
    check_mentions(to_string(ok(client.describe())), "not rails: the peer offers none");
  }
  SUBCASE("no port is free") {
    const std::string free = ok(Node().worker.listen(own_loopback())).address();
    const Node node(with_flows({{"worker_ports", free.substr(free.rfind(':') + 1)}}));
    const Loopback ends(node.worker, own_loopback());
    while (rails_of(ends.client).empty() || rails_of(ends.client).at(1).failures == 0) {
      ok(ends.client.send(1, pattern(3 * mib)));
      CHECK(has_pattern(ok(ends.server.recv(1)), 3 * mib));
    }
    check_mentions(rails_of(ends.client).at(1).last_failure, "worker_ports");
  }
}

TEST_CASE("a peer that pauses loses no rail and a timeout gets its buffer back") {
  const Pair pair(with_flows(), echo);
  echo_until_all_rails_carry(pair.peer(), 3, 3 * mib);
  const std::uint64_t before = bytes_sent_over(pair.peer());
  const Bytes payload = pattern(200 * mib, 1).freeze();
  auto sending = pair.peer().send(1, payload).timeout(1500ms);
  while (bytes_sent_over(pair.peer()) == before) {
  }
  pair.process().signal(SIGSTOP);
  const auto outcome = sending.wait();
  pair.process().signal(SIGCONT);
  if (outcome) {
    CHECK(has_pattern(ok(pair.peer().recv(1)), 200 * mib, 1));
  } else {
    CHECK(outcome.error().code() == Errc::timed_out);
  }
  check_spread_echo(pair.peer(), 5 * mib, 2);
  for (const RailInfo& rail : rails_of(pair.peer())) CHECK(rail.failures == 0);
}

TEST_CASE("two equal rails nearly double the rate and two unequal ones nearly add up") {
  run_in_namespace([](const auto&) {
    const LinkedHost host({100, 100, 25});
    // The limit counts headers, so 96 is all that a link of 100 can carry.
    const double one = best_rate(host.connect("off")->peer(), 100, 95);
    const double equal = best_rate(host.connect("rail0, rail1")->peer(), 200, 1.9 * one);
    const double unequal = best_rate(host.connect("rail0 rail2")->peer(), 125, 0.95 * 1.25 * one);
    std::cout << "Mbit/s: one " << one << ", equal " << equal << ", unequal " << unequal << '\n';
    CHECK(equal >= 1.8 * one);
    CHECK(unequal >= 0.85 * 1.25 * one);
  });
}

TEST_CASE("a rail that is cut in a transfer loses nothing and is taken back") {
  run_in_namespace([](const auto&) {
    const LinkedHost host({400, 400});
    const auto connection = host.connect("rail1");
    const Endpoint& peer = connection->peer();
    echo_until_all_rails_carry(peer, 2, 2 * mib);
    const std::array<std::pair<const char*, const char*>, 2> cuts{
        {{drop_on_rail1, stop_dropping}, {"ip link set rail1 down", "ip link set rail1 up"}}};
    for (const auto& [cut, mend] : cuts) {
      const RailInfo before = rails_of(peer).at(1);
      for (std::uint64_t seed = 0; seed < 6; ++seed) peer.send(1, pattern(5 * mib, seed)).detach();
      while (rails_of(peer).at(1).bytes_sent == before.bytes_sent) ok(peer.worker().sleep(1ms));
      in_shell(cut);
      for (std::uint64_t seed = 0; seed < 6; ++seed)
        CHECK(has_pattern(ok(peer.recv(1)), 5 * mib, seed));
      CHECK(rails_of(peer).at(1).failures > before.failures);
      in_shell(mend);
      echo_until_all_rails_carry(peer, 2, 2 * mib);
    }
    // Nothing has come twice.
    ok(peer.send_copy(1, "last"));
    CHECK(text_of(ok(peer.recv(1))) == "last");
  });
}

TEST_CASE("many flows on one slow link carry payloads both ways") {
  run_in_namespace([](const auto&) {
    const LinkedHost host({20});
    const auto connection = host.connect("auto", "16");
    const Endpoint& peer = connection->peer();
    for (std::uint64_t seed = 0; seed < 2; ++seed) peer.send(1, pattern(3 * mib, seed)).detach();
    for (std::uint64_t seed = 0; seed < 2; ++seed)
      CHECK(has_pattern(ok(peer.recv(1)), 3 * mib, seed));
    CHECK(rails_of(peer).size() == 16);
  });
}

TEST_CASE("a rail that was given up as silent gets more time since it may only be slow") {
  run_in_namespace([](const auto&) {
    const LinkedHost host({400, 400});
    const auto connection = host.connect("RAIL1");
    const Endpoint& peer = connection->peer();
    for (const auto least : {900ms, 1900ms}) {
      echo_until_all_rails_carry(peer, 2, 2 * mib);
      const std::uint64_t failures = rails_of(peer).at(1).failures;
      in_shell(drop_on_rail1);
      const auto start = std::chrono::steady_clock::now();
      while (rails_of(peer).at(1).failures == failures) ok(peer.send(2, pattern(2 * mib)));
      CHECK(std::chrono::steady_clock::now() - start >= least);
      in_shell(stop_dropping);
    }
  });
}

}  // namespace ferry::testing
