// What only etcd has: several servers, compaction, TLS, passwords and an address of its own form.

#include "tests/support/etcd.hpp"

#include <csignal>
#include <cstdlib>
#include <future>

#include "services/cluster/directory/etcd/target.hpp"
#include "tests/directory/clients.hpp"
#include "tests/support/raw_socket.hpp"

namespace ferry::testing {
namespace {

/// Sets a variable for a scope. Make it before any context, whose threads may read the environment.
class Variable {
 public:
  Variable(const char* name, const std::string& value) : name_(name) {
    ::setenv(name, value.c_str(), 1);
  }
  Variable(const Variable&) = delete;
  Variable& operator=(const Variable&) = delete;
  ~Variable() { ::unsetenv(name_); }

 private:
  const char* name_;
};

Directory::Entry add_key(Directory& client, const std::string& key, Directory::LeaseId lease) {
  return ok(once_reachable([&] { return client.create(key, "", lease); }));
}

/// Keeps a worker from running for a scope.
class Stall {
 public:
  explicit Stall(const Worker& worker) {
    worker.sleep(0s)
        .then([held = end_.get_future(), this](const Result<void>&) {
          begun_.set_value();
          held.wait();
        })
        .detach();
    begun_.get_future().wait();
  }
  Stall(const Stall&) = delete;
  Stall& operator=(const Stall&) = delete;
  ~Stall() { end_.set_value(); }

 private:
  std::promise<void> begun_;
  std::promise<void> end_;
};

TEST_CASE("leases and watches survive the death of etcd's leader and a frozen server") {
  if (!Etcd::is_available()) return;
  Etcd etcd({.members = 3});
  const Host host;
  const std::size_t leader = etcd.leader();
  const auto client = ok(host.open(etcd.address(leader)));
  const auto lease = ok(client->grant(long_lease)).id;
  Mirror mirror(*client);
  const auto before = add_key(*client, "a", lease);
  mirror.await_key("a");

  etcd.kill(leader);
  ok(once_reachable([&] { return client->renew(lease); }));
  CHECK(add_key(*client, "b", lease).created > before.created);
  mirror.await_key("b");
  CHECK(ok(ok(host.open(etcd.address(leader)))->get("a")) == before);

  etcd.restart(leader);
  const std::size_t frozen = (etcd.leader() + 1) % 3;
  const auto stranded = ok(host.open(etcd.address(frozen)));
  Mirror stranded_mirror(*stranded);
  const auto impatient = ok(host.open(etcd.address(frozen)));
  etcd.process(frozen).signal(SIGSTOP);
  add_key(*client, "c", lease);
  ok(once_reachable([&] { return impatient->renew(lease).timeout(300ms); }));
  CHECK(stranded_mirror.await_key("c").snapshots.size() == 1);
  const auto view = mirror.await_key("c");
  CHECK(view.snapshots.size() == 1);
  CHECK(view.changes == std::vector<std::string>{"a=", "b=", "c="});

  // The last server may still think that it leads, but it has no majority.
  etcd.kill((frozen + 1) % 3);
  check_mentions(fails(client->renew(lease).timeout(1s), Errc::timed_out), "etcd://127.0.0.1");
}

TEST_CASE("a watcher gets a new snapshot when etcd has compacted what it missed") {
  if (!Etcd::is_available()) return;
  Etcd etcd;
  const Host host;
  const Host lagging;
  const auto writer = ok(host.open(etcd.address()));
  const auto lease = ok(writer->grant(long_lease)).id;
  // More than one page.
  std::vector<Future<Directory::Entry>> creates;
  for (int index = 0; index < 300; ++index) {
    creates.push_back(writer->create(std::to_string(index), "", lease));
    if (creates.size() < 20) continue;
    for (auto& create : std::exchange(creates, {})) ok(std::move(create));
  }
  const auto reader = ok(lagging.open(etcd.address()));
  Mirror mirror(*reader);
  const auto first = mirror.await_snapshots(1).snapshots.front();
  CHECK(first.entries.size() == 300);
  CHECK(std::ranges::is_sorted(first.entries, {}, &Directory::Entry::created));
  CHECK(first.incarnation == 0);
  // Only a change shows that the watch has begun.
  const auto last = add_key(*writer, "last", lease);
  mirror.await_key("last");
  {
    // The one change that it misses is a removal at the very revision of the compaction.
    const Stall stall(lagging.worker);
    etcd.kill(0);
    etcd.restart(0);
    ok(once_reachable([&] { return writer->remove("last", last.created); }));
    const std::string revision = std::to_string(last.created + 1);
    check_mentions(etcd.post("kv/compaction", R"({"physical":true,"revision":)" + revision + '}'),
                   "header");
  }
  const auto view = mirror.await_removal("last");
  CHECK(view.snapshots.size() == 2);
  CHECK(view.entries.size() == 300);
  add_key(*writer, "later", lease);
  mirror.await_key("later");
}

TEST_CASE("etcd is reached with TLS and a password from options or the environment") {
  if (!Etcd::is_available()) return;
  Etcd etcd({.tls = true});
  const std::string password = "correct:horse";
  etcd.require_password(password);
  EtcdOptions options = etcd.client_options();
  {
    const Variable authority("ETCDCTL_CACERT", options.ca_file);
    const Variable certificate("ETCDCTL_CERT", options.cert_file);
    const Variable key("ETCDCTL_KEY", options.key_file + '\n');
    const Variable user("ETCDCTL_USER", "root:" + password);
    const RawSocket deaf_proxy = RawSocket::listen();
    const Variable proxy("https_proxy", "http://" + deaf_proxy.address());
    const Variable exceptions("no_proxy", "nothing.invalid");
    const Host host;
    ok(ok(host.open("etcd://" + etcd.endpoint(0)))->grant(1s));
  }
  const Host host;
  check_mentions(fails(host.open(etcd.address()), Errc::unauthorized), "certificate");
  CHECK_FALSE(host.open(etcd.address(), {.ca_file = options.ca_file}).wait().ok());
  CHECK_FALSE(host.open("etcd://" + etcd.endpoint(0)).wait().ok());
  check_mentions(fails(host.open(etcd.address(), options), Errc::unauthorized), "ETCDCTL_USER");
  options.user = "root";
  options.password = "wrong horse";
  const Error refusal = fails(host.open(etcd.address(), options), Errc::unauthorized);
  check_mentions(refusal, "password");
  CHECK(refusal.message().find("horse") == std::string::npos);

  options.password = password;
  const auto client = ok(host.open(etcd.address(), options));
  const auto lease = ok(client->grant(long_lease)).id;
  Mirror mirror(*client);
  // A server forgets its tokens when it restarts.
  etcd.kill(0);
  etcd.restart(0);
  add_key(*client, "after", lease);
  mirror.await_key("after");
}

TEST_CASE("the secret guards what a cluster keeps in etcd") {
  if (!Etcd::is_available()) return;
  const Etcd etcd;
  const Config with_secret = Config().set("secret", "a secret of some length");
  const Host member(Config(with_secret).set("log_level", "error"));
  const Host stranger;
  const Host other(Config().set("secret", "another secret of some length"));
  const auto intruder = ok(stranger.open(etcd.address()));
  const auto client = ok(member.open(etcd.address()));
  Mirror mirror(*client);
  const auto lease = ok(client->grant(long_lease)).id;
  ok(client->create("member", "address", lease));

  check_mentions(fails(stranger.open(etcd.address()), Errc::unauthorized), "this side has none");
  check_mentions(fails(other.open(etcd.address()), Errc::unauthorized), "differs");
  fails(intruder->get("member"), Errc::unauthorized);
  const auto forged = ok(intruder->create("forged", "address", lease));
  fails(client->get("forged"), Errc::unauthorized);
  ok(member.open(etcd.address()));
  ok(intruder->remove("forged", forged.created));
  add_key(*client, "next", lease);
  CHECK(mirror.await_key("next").changes == std::vector<std::string>{"member=address", "next="});
  // "plain:", which is how a value begins that is not encrypted.
  const std::string all = etcd.post("kv/range", R"({"key":"AA==","range_end":"AA=="})");
  check_mentions(all, R"("count":"2")");
  CHECK(all.find("cGxhaW46") == std::string::npos);

  // This address is not a loopback address, but the system takes it to the same server.
  const std::string beyond = "etcd://0.0.0.0" + etcd.endpoint(0).substr(etcd.endpoint(0).find(':'));
  const EtcdOptions elsewhere{.prefix = "/elsewhere/"};
  ok(member.open(beyond));
  check_mentions(fails(stranger.open(beyond, elsewhere), Errc::unauthorized), "set secret");
  check_mentions(fails(member.open(beyond, {.user = "a", .password = "b"}), Errc::unauthorized),
                 "password would go in the clear");
  const Host encrypting(Config(with_secret).set("encrypt", "on"));
  check_mentions(fails(encrypting.open(beyond), Errc::unauthorized), "encrypt is on");
  const Host careless(Config().set("allow_unauthenticated", "on"));
  ok(careless.open(beyond, elsewhere));

  const tools::ReservedPort closed;
  const std::string dead = "127.0.0.1:" + std::to_string(closed.number());
  ok(member.open(" ETCD://" + dead + " , etcd://" + etcd.endpoint(0) + "/,\r\n"));
  check_mentions(fails(member.open("etcd://" + dead), Errc::refused), dead);
}

#ifdef FERRY_HAS_ETCD

TEST_CASE("an etcd address has a default port and takes IPv6") {
  const auto settings = ok(detail::Settings::from({}));
  const auto target =
      ok(detail::directory::EtcdTarget::from("Etcds://a, [::1] ,[::2]:7 b-1.c:8", {}, settings));
  CHECK(target.tls);
  CHECK(target.servers == std::vector<std::string>{"a:2379", "[::1]:2379", "[::2]:7", "b-1.c:8"});

  const auto refusal = [&](const std::string& address, const EtcdOptions& options = {}) {
    return fails(detail::directory::EtcdTarget::from(address, options, settings),
                 Errc::invalid_argument);
  };
  check_mentions(refusal("etcd://"), "no server");
  check_mentions(refusal("etcd:/a"), "expected etcd://");
  check_mentions(refusal("etcd://a:65536"), "port");
  check_mentions(refusal("etcd://a:"), "port");
  check_mentions(refusal("etcd://::1"), "brackets");
  check_mentions(refusal("etcd://a/path"), "prefix");
  check_mentions(refusal("etcd://a?b\x01"), "\\x01");
  check_mentions(refusal("etcd://a,etcds://b"), "once");
  CHECK(refusal("etcd://root:horse@a").message().find("horse") == std::string::npos);
  check_mentions(refusal("etcd://a", {.ca_file = "/no/such/file"}), "/no/such/file");
  check_mentions(refusal("etcd://a", {.user = "root"}), "password");
}

TEST_CASE("a server that is no etcd is named as such") {
  const RawSocket server = RawSocket::listen();
  const Host host;
  auto opening = host.open("etcd://" + server.address());
  const RawSocket connection = server.accept();
  CHECK(connection.read(4) == "POST");
  connection.write("HTTP/1.1 200 OK\r\nContent-Length: 6\r\n\r\n<html>");
  check_mentions(fails(std::move(opening), Errc::protocol_error), "<html>");
  check_mentions(fails(host.open("http://" + server.address()), Errc::invalid_argument), "etcd://");
}

#else

TEST_CASE("a build without etcd says so") {
  const Host host;
  const tools::ReservedPort closed;
  const std::string address = "etcd://127.0.0.1:" + std::to_string(closed.number());
  check_mentions(fails(host.open(address), Errc::unsupported), "FERRY_WITH_ETCD");
}

#endif

}  // namespace
}  // namespace ferry::testing
