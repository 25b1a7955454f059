// What only the embedded directory has: its connections, restarts, freezes and limits.

#include <csignal>
#include <iostream>

#include "services/cluster/directory/embedded/format.hpp"
#include "services/cluster/directory/embedded/table.hpp"
#include "tests/directory/clients.hpp"
#include "tests/faults/relay.hpp"
#include "tools/process/reserved_port.hpp"

namespace ferry::testing {
namespace {

namespace internal = detail::directory;

void host_until_killed(const std::vector<std::string>& arguments) {
  const Host host;
  const Listener listener = ok(host_directory(host.worker, arguments.at(0)));
  std::cout << listener.address() << '\n' << std::flush;
  while (true) ::pause();
}

/// The bytes that a worker has sent over its open connections.
std::uint64_t bytes_sent_by(const Worker& worker) {
  std::uint64_t bytes = 0;
  for (const EndpointInfo& endpoint : ok(worker.describe()).endpoints)
    bytes += endpoint.counters.bytes_sent;
  return bytes;
}

TEST_CASE("one worker hosts and uses two directories beside its own traffic") {
  const Host host;
  auto anything = host.worker.recv(any_tag);
  const Listener first = ok(host_directory(host.worker, "127.0.0.1:0"));
  const Listener second =
      ok(host_directory(host.worker, "unix:@ferry-directory-" + std::to_string(::getpid())));
  const auto one = ok(host.open(" " + first.address() + "\n"));
  const auto two = ok(host.open(second.address()));
  CHECK(two->local_host().empty());
  ok(one->create("key", "1", ok(one->grant(long_lease)).id));
  fails(two->get("key"), Errc::not_found);

  const Listener own = ok(host.worker.listen("127.0.0.1:0"));
  const Endpoint peer = ok(host.worker.connect(own.address()));
  ok(peer.send_copy("own", "traffic"));
  CHECK(text_of(ok(std::move(anything))) == "traffic");
}

TEST_CASE("a directory and what is none refuse each other clearly") {
  const Host host(Config().set("log_level", "error"));
  const Listener directory = ok(host_directory(host.worker, "127.0.0.1:0"));
  check_mentions(fails(host.worker.connect(directory.address()), Errc::refused), "a directory");
  const Host with_secret(Config().set("secret", "a secret of some length"));
  fails(with_secret.open(directory.address()), Errc::unauthorized);
  fails(host_directory(host.worker, "0.0.0.0:0"), Errc::unauthorized);

  const Listener silent = ok(host.worker.listen("127.0.0.1:0"));
  const Listener curt = ok(host.worker.listen("127.0.0.1:0", [](const Endpoint&) {}));
  for (const Listener* other : {&silent, &curt})
    check_mentions(fails(host.open(other->address()), Errc::protocol_error), "ferry directory");
  fails(host.open(""), Errc::invalid_argument);
  const tools::ReservedPort closed;
  fails(host.open("127.0.0.1:" + std::to_string(closed.number())), Errc::refused);

  const Endpoint garbler = ok(host.worker.connect(directory.address(), "ferry directory 1"));
  ok(garbler.recv(internal::records_tag));
  garbler.send_copy(internal::records_tag, "\xff\xff\xff\xff").detach();
  fails(garbler.recv(internal::records_tag), Errc::peer_lost);
  ok(ok(host.open(directory.address()))->grant(1s));
}

TEST_CASE("clients return to a restarted directory whose numbers have grown") {
  const tools::ReservedPort port;
  const std::string address = "127.0.0.1:" + std::to_string(port.number());
  const Host server;
  const Host host;
  Listener listener = ok(host_directory(server.worker, address));
  const auto client = ok(host.open(address));
  Mirror mirror(*client);
  const auto lease = ok(client->grant(long_lease)).id;
  const auto old = ok(client->create("key", "", lease));
  mirror.await_key("key");

  ok(std::move(listener).close());
  // The server goes in the turn after its listener.
  ok(server.worker.sleep(1ms));
  check_mentions(fails(client->renew(lease).timeout(100ms), Errc::timed_out), address);
  auto cancelled = client->renew(lease);
  cancelled.cancel();
  fails(std::move(cancelled), Errc::cancelled);
  auto waiting = client->renew(lease);
  const auto restart = std::chrono::steady_clock::now();
  listener = ok(host_directory(server.worker, address));
  fails(std::move(waiting), Errc::not_found);

  const auto view = mirror.await_snapshots(2);
  CHECK(view.entries.empty());
  CHECK(view.snapshots[1].incarnation != view.snapshots[0].incarnation);
  CHECK(view.snapshots[1].uptime <= std::chrono::steady_clock::now() - restart);
  const auto next_lease = ok(client->grant(long_lease)).id;
  CHECK(next_lease > lease);
  CHECK(ok(client->create("key", "", next_lease)).created > old.created);
}

TEST_CASE("an idle client keeps its connection") {
  // With one worker for both sides, a slow machine cannot make an answer late for the client alone.
  const Host host;
  const Listener listener = ok(host_directory(host.worker, "127.0.0.1:0"));
  const auto client = ok(host.open(listener.address()));
  Mirror mirror(*client);
  SUBCASE("after an answer") { ok(client->grant(long_lease)); }
  SUBCASE("after a failure") { fails(client->get("absent"), Errc::not_found); }
  // Long enough for a ping, and for its answer to be overdue.
  ok(host.worker.sleep(1600ms));
  CHECK(mirror.await_snapshots(1).snapshots.size() == 1);
}

TEST_CASE("a client replaces a silent connection without waiting for heartbeats") {
  const Config config = Config().set("transports", "tcp").set("heartbeat_timeout", 10min);
  const Host server(config);
  const Listener listener = ok(host_directory(server.worker, "127.0.0.1:0"));
  Relay relay(listener.address());
  const Host host(config);
  const auto client = ok(host.open(relay.address()));
  const auto direct = ok(host.open(listener.address()));
  const auto lease = ok(client->grant(long_lease)).id;
  Mirror mirror(*client);

  relay.drop_first(true, true);
  ok(direct->create("missed", "", lease));
  SUBCASE("when it only watches") {}
  SUBCASE("when it has a call pending") { ok(client->renew(lease)); }
  const auto view = mirror.await_key("missed");
  CHECK(view.snapshots.back().incarnation == view.snapshots.front().incarnation);
  ok(client->renew(lease));
}

TEST_CASE("a directory that was frozen lets its leases be renewed") {
  Process process(command_for(host_until_killed, {"127.0.0.1:0"}));
  const Host host;
  const std::string address = process.read_line().value_or("");
  const auto client = ok(host.open(address));
  const Host leaving(Config().set("close_timeout", 50ms));
  const auto last_user = ok(leaving.open(address));
  Mirror mirror(*client);
  const auto lease = ok(client->grant(1500ms));
  ok(client->create("key", "", lease.id));
  process.signal(SIGSTOP);
  fails(client->get("key").timeout(lease.time_to_live + 100ms), Errc::timed_out);
  // What the directory has not confirmed is not the application's loss.
  fails(last_user->get("key").timeout(10ms), Errc::timed_out);
  ok(leaving.worker.clone().close());
  process.signal(SIGCONT);
  ok(client->get("key"));
  ok(client->renew(lease.id));
  process.kill();
}

TEST_CASE("a watcher that falls behind gets a snapshot in place of the changes") {
  const Host server;
  const Listener listener = ok(host_directory(server.worker, "127.0.0.1:0"));
  const Context slow = ok(Context::create(Config().set("receive_budget", "256k")));
  const Worker undriven = ok(slow.local_worker());
  const auto reader = ok(Directory::open(undriven, listener.address(), {}));
  std::size_t snapshots = 0;
  std::size_t puts = 0;
  std::string latest;
  const auto on_snapshot = [&](const Directory::Snapshot& snapshot) {
    ++snapshots;
    latest = snapshot.entries.at(0).value;
  };
  const auto on_put = [&](const Directory::Entry& entry) {
    ++puts;
    latest = entry.value;
  };
  const auto entry = ok(reader->create("key", "", ok(reader->grant(long_lease)).id));
  reader->watch({on_snapshot, on_put, {}});
  while (snapshots == 0) ok(reader->get("key"));

  // On a thread of its own, because a wait on this one would drive the local worker.
  constexpr std::size_t updates = 100;
  std::jthread([&] {
    const auto writer = ok(server.open(listener.address()));
    const std::string large(Directory::most_value_bytes, 'x');
    for (std::size_t count = 1; count <= updates; ++count)
      ok(writer->update("key", entry.created, count < updates ? large : "last"));
  }).join();
  while (latest != "last") ok(reader->get("key"));
  CHECK(snapshots >= 2);
  CHECK(puts < updates / 2);
}

TEST_CASE("what a join makes the directory send grows with the members and no faster") {
  const Config config = Config().set("transports", "tcp");
  const Host server(config);
  const Listener listener = ok(host_directory(server.worker, "127.0.0.1:0"));
  const Host host(config);
  std::vector<std::pair<std::shared_ptr<Directory>, Mirror>> members;
  const std::string value(1000, 'x');
  constexpr std::size_t count = 100;
  std::uint64_t before_last = 0;
  for (std::size_t index = 1; index <= count; ++index) {
    if (index == count) before_last = bytes_sent_by(server.worker);
    const auto member = ok(host.open(listener.address()));
    ok(member->create(std::to_string(index), value, ok(member->grant(long_lease)).id));
    members.emplace_back(member, Mirror(*member));
  }
  for (auto& [member, mirror] : members)
    CHECK(mirror.await_key(std::to_string(count)).entries.size() == count);
  // One snapshot, and one change for each other member.
  const std::uint64_t sent = bytes_sent_by(server.worker) - before_last;
  CHECK(sent > 2 * (count - 1) * value.size());
  CHECK(sent < 3 * count * value.size());
}

TEST_CASE("the table ends a lease exactly on time and extends it only once") {
  using Kind = internal::Request::Kind;
  internal::Table table(0);
  const detail::TimePoint start;
  const auto lease = ok(table.apply({.kind = Kind::grant, .time_to_live = 3s}, start)).lease.id;
  ok(table.apply({.kind = Kind::renew, .lease = lease}, start + 1s));
  table.expire(start + 4s - 1ns);
  CHECK(table.next_expiry() == start + 4s);
  table.extend_leases(start + 2s);
  table.extend_leases(start + 3s);
  CHECK(table.next_expiry() == start + 5s);
  table.expire(start + 5s);
  fails(table.apply({.kind = Kind::renew, .lease = lease}, start + 5s), Errc::not_found);
}

TEST_CASE("a full table refuses and has room again after a revoke") {
  using Kind = internal::Request::Kind;
  internal::Table table(0);
  internal::Request grant{.kind = Kind::grant, .time_to_live = 1s};
  const auto lease = ok(table.apply(grant, {})).lease.id;
  const auto fill = [&](const auto& request_for) {
    for (std::size_t count = 0;; ++count) {
      const auto reply = table.apply(request_for(count), {});
      table.take_changes();
      if (!reply) return std::pair(count, fails(reply, Errc::refused));
    }
  };
  const auto large_key = [value = std::string(Directory::most_value_bytes - 8, 'x')](auto owner) {
    return [&value, owner](std::size_t count) {
      return internal::Request{Kind::create, std::to_string(10'000'000 + count), value, owner};
    };
  };
  const auto [keys, too_large] = fill(large_key(lease));
  CHECK(keys == internal::Table::most_bytes / Directory::most_value_bytes);
  check_mentions(too_large, "bytes");
  ok(table.apply({.kind = Kind::revoke, .lease = lease}, {}));
  CHECK(fill(large_key(ok(table.apply(grant, {})).lease.id)).first == keys);
  const auto [leases, too_many] = fill([&](std::size_t) { return grant; });
  CHECK(leases + 1 == internal::Table::most_leases);
  check_mentions(too_many, "leases");
}

}  // namespace
}  // namespace ferry::testing
