#include <csignal>
#include <ferry/cluster.hpp>
#include <nlohmann/json.hpp>

#include "tests/commands/programs.hpp"
#include "tests/support/etcd.hpp"

namespace ferry::testing {
namespace {

caf::behavior constant_service(int answer) {
  return {[answer](int) { return answer; }};
}

/// A member with labels, a name and a singleton.
struct ListedMember {
  explicit ListedMember(ClusterOptions options)
      : cluster(ok(Cluster::join(worker, named(std::move(options))))) {
    ok(cluster.publish("cache", service));
    ok(cluster.singleton("ledger", [&system = system_of(context)](std::uint64_t /*fencing*/) {
      return system.spawn(constant_service, 1);
    }));
    ok(cluster.watch("ledger"));
  }
  ListedMember(const ListedMember&) = delete;
  ListedMember& operator=(const ListedMember&) = delete;
  ~ListedMember() {
    CHECK(std::move(cluster).leave().wait().ok());
    caf::anon_send_exit(service, caf::exit_reason::user_shutdown);
  }

  static ClusterOptions named(ClusterOptions options) {
    options.name = "first";
    options.labels = {{"role", "web"}, {"zone", "a\nb"}};
    options.lease = 1min;
    return options;
  }

  Context context = ok(Context::create());
  Worker worker = ok(context.spawn_worker());
  caf::actor service = system_of(context).spawn(constant_service, 1);
  Cluster cluster;
};

TEST_CASE("directory hosts a cluster that nodes lists") {
  Process directory(program("ferry", {"directory", "--listen", "127.0.0.1:0"}));
  const std::string line = directory.read_line().value_or("");
  check_mentions(line, "listening on 127.0.0.1:");
  const std::string address = line.substr(line.rfind(' ') + 1);
  CHECK(output_of(program("ferry", {"nodes", address, "--json"})) ==
        "{\"members\":[],\"names\":[]}\n");
  {
    const ListedMember member({.directory = address});
    const std::string table = output_of(program("ferry", {"nodes"}), {"FERRY_CLUSTER=" + address});
    check_mentions(table, "MEMBER  LABELS\nfirst   role=web,zone=a\\x0ab\n");
    check_mentions(table, "\ncache   first   -\nledger  first   ");
    const auto listing =
        nlohmann::json::parse(output_of(program("ferry", {"nodes", address, "--json"})));
    CHECK(listing["members"].size() == 1);
    CHECK(listing["members"][0]["labels"]["zone"] == "a\nb");
    CHECK(listing["names"][0]["singleton"] == false);
    CHECK(listing["names"][1]["member"] == "first");
    CHECK(listing["names"][1]["fencing_number"] > 0);
  }
  const Outcome taken = run(program("ferry", {"directory", "--listen", address}));
  CHECK(taken.status == 1);
  check_mentions(taken.output, "in use");

  directory.signal(SIGTERM);
  CHECK(directory.wait() == 0);
  const Outcome gone = run(program("ferry", {"nodes", address}));
  CHECK(gone.status == 1);
  check_mentions(gone.output, address);
}

TEST_CASE("directory and nodes say that they need an address") {
  const Outcome directory = run(program("ferry", {"directory"}));
  CHECK(directory.status == 2);
  check_mentions(directory.output, "--listen");
  const Outcome nodes = run(program("ferry", {"nodes"}));
  CHECK(nodes.status == 2);
  check_mentions(nodes.output, "FERRY_CLUSTER");
}

TEST_CASE("nodes lists the cluster under one prefix of an etcd") {
  if (!Etcd::is_available()) return;
  const Etcd etcd;
  const ListedMember member({.directory = etcd.address(), .etcd = {.prefix = "/test/"}});
  check_mentions(output_of(program("ferry", {"nodes", etcd.address(), "--prefix", "/test/"})),
                 "ledger  first");
  CHECK(output_of(program("ferry", {"nodes", etcd.address()})).find("first") == std::string::npos);
}

}  // namespace
}  // namespace ferry::testing
