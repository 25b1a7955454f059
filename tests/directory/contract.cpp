// What `Directory` promises, checked on both back ends. Each check has a directory to itself: a new
// embedded one, or a new prefix in one etcd.

#include "tests/directory/clients.hpp"
#include "tests/support/etcd.hpp"

namespace ferry::testing {
namespace {

using Open = std::function<std::shared_ptr<Directory>()>;
using Texts = std::vector<std::string>;

void keys_are_created_once(const Open& open) {
  const auto first = open();
  const auto second = open();
  const auto lease = ok(first->grant(long_lease));
  const auto other_lease = ok(second->grant(long_lease));
  CHECK(lease.time_to_live >= long_lease);
  CHECK(lease.id != other_lease.id);
  CHECK(first->local_host() == "127.0.0.1");

  fails(first->get("key"), Errc::not_found);
  const auto entry = ok(first->create("key", "first", lease.id));
  CHECK(entry == Directory::Entry{"key", "first", lease.id, entry.created});
  CHECK(ok(second->create("key", "second", other_lease.id)) == entry);
  CHECK(ok(second->get("key")) == entry);

  CHECK_FALSE(ok(second->update("key", entry.created + 1, "stale")));
  CHECK_FALSE(ok(second->remove("key", entry.created + 1)));
  CHECK_FALSE(ok(second->update("absent", 0, "stale")));
  CHECK_FALSE(ok(second->remove("absent", 0)));
  CHECK(ok(second->update("key", entry.created, "")));
  CHECK(ok(first->get("key")) == Directory::Entry{"key", "", lease.id, entry.created});
  CHECK(ok(second->remove("key", entry.created)));
  CHECK_FALSE(ok(second->remove("key", entry.created)));

  const auto next = ok(second->create("key", "second", other_lease.id));
  CHECK(next.created > entry.created);
  ok(first->revoke(lease.id));
  CHECK(ok(first->get("key")) == next);
}

void one_of_many_rivals_wins(const Open& open) {
  std::vector<std::shared_ptr<Directory>> rivals;
  std::vector<Directory::LeaseId> leases;
  while (rivals.size() < 8) leases.push_back(ok(rivals.emplace_back(open())->grant(long_lease)).id);
  std::vector<Future<Directory::Entry>> claims;
  claims.reserve(rivals.size());
  for (std::size_t index = 0; index < rivals.size(); ++index)
    claims.push_back(rivals[index]->create("leader", std::to_string(index), leases[index]));
  const auto winner = ok(std::move(claims.back()));
  claims.pop_back();
  for (auto& claim : claims) CHECK(ok(std::move(claim)) == winner);
  CHECK(winner.lease == leases.at(std::stoul(winner.value)));
}

void a_revoked_lease_takes_its_keys(const Open& open) {
  const auto owner = open();
  const auto other = open();
  const auto lease = ok(owner->grant(long_lease)).id;
  ok(owner->create("a", "1", lease));
  ok(owner->renew(lease));
  ok(other->revoke(lease));
  ok(other->revoke(lease));
  fails(owner->get("a"), Errc::not_found);
  fails(owner->renew(lease), Errc::not_found);
  fails(owner->create("a", "1", lease), Errc::not_found);
  ok(other->create("taken", "1", ok(other->grant(long_lease)).id));
  fails(owner->create("taken", "2", lease), Errc::not_found);
  fails(owner->create("a", "1", 0), Errc::not_found);
}

void a_watcher_sees_every_change_in_order(const Open& open) {
  const auto writer = open();
  const auto lease = ok(writer->grant(long_lease)).id;
  const auto older = ok(writer->create("z", "1", lease));
  const auto newer = ok(writer->create("a", "2", lease));
  const auto reader = open();
  Mirror mirror(*reader);
  CHECK(mirror.await_snapshots(1).snapshots.front().entries == std::vector{older, newer});

  ok(writer->update("z", older.created, "3"));
  ok(writer->remove("a", newer.created));
  const auto last = ok(writer->create("m", "4", lease));
  CHECK(mirror.await_key("m").entries.at("m") == last);
  ok(writer->revoke(lease));
  CHECK(mirror.await_removal("z").changes == Texts{"z=3", "-a", "m=4", "-m", "-z"});
}

void a_lease_outlives_its_client_and_then_expires(const Open& open) {
  const auto reader = open();
  Mirror mirror(*reader);
  auto owner = open();
  const auto kept = ok(owner->grant(long_lease));
  ok(owner->create("kept", "", kept.id));
  const auto start = std::chrono::steady_clock::now();
  const auto brief = ok(owner->grant(700ms));
  // On a very slow machine the lease may have ended already.
  if (!owner->create("brief", "", brief.id).wait()) return;
  owner.reset();
  const auto view = mirror.await([](const auto& seen) { return seen.changes.size() == 3; });
  CHECK(view.changes == Texts{"kept=", "brief=", "-brief"});
  CHECK(std::chrono::steady_clock::now() - start >= brief.time_to_live);
  fails(reader->renew(brief.id), Errc::not_found);
  ok(reader->renew(kept.id));
}

void keys_and_values_are_any_bytes_within_the_limits(const Open& open) {
  const auto client = open();
  Mirror mirror(*client);
  const auto lease = ok(client->grant(long_lease)).id;
  const std::string key = text_of(pattern(Directory::most_key_bytes, 1));
  const std::string value = text_of(pattern(Directory::most_value_bytes, 2));
  const auto entry = ok(client->create(key, value, lease));
  CHECK((entry.value == value && ok(client->get(key)) == entry));
  CHECK((mirror.await_key(key).entries.at(key) == entry));

  check_mentions(fails(client->create(key + 'x', "", lease), Errc::invalid_argument), "1024");
  check_mentions(fails(client->create("k", value + 'x', lease), Errc::invalid_argument), "65536");
  fails(client->get(""), Errc::invalid_argument);
  fails(client->grant(0s), Errc::invalid_argument);
  check_mentions(fails(client->grant(25h), Errc::invalid_argument), "24 hours");
}

void calls_outlive_their_client_and_its_watcher_does_not(const Open& open) {
  const auto other = open();
  Mirror witness(*other);
  auto client = open();
  Mirror mirror(*client);
  const auto lease = ok(client->grant(long_lease)).id;
  auto renewing = client->renew(lease);
  client.reset();
  ok(std::move(renewing));
  ok(other->create("late", "", lease));
  witness.await_key("late");
  CHECK(mirror.await_snapshots(1).changes.empty());
}

constexpr std::array contract{keys_are_created_once,
                              one_of_many_rivals_wins,
                              a_revoked_lease_takes_its_keys,
                              a_watcher_sees_every_change_in_order,
                              a_lease_outlives_its_client_and_then_expires,
                              keys_and_values_are_any_bytes_within_the_limits,
                              calls_outlive_their_client_and_its_watcher_does_not};

TEST_CASE("an embedded directory keeps the contract") {
  Config config;
  SUBCASE("over shared memory") {}
  SUBCASE("over TLS, within the smallest limits") {
    config.set("transports", "tcp").set("secret", "a secret of some length").set("encrypt", "on");
    config.set("max_message_size", "64k").set("receive_budget", "256k").set("send_queue_length", 1);
  }
  const Host server(config);
  const Host clients(config);
  for (const auto check : contract) {
    const Listener listener = ok(host_directory(server.worker, "127.0.0.1:0"));
    check([&] { return ok(clients.open(listener.address())); });
  }
}

TEST_CASE("etcd keeps the contract") {
  if (!Etcd::is_available()) return;
  // An election would fail the calls in flight. This timeout still allows a lease of 1 s.
  const Etcd etcd({.members = 3, .flags = {"--election-timeout=650"}});
  const Host clients(Config().set("secret", "a secret of some length"));
  // Each prefix is the start of the one before it, and the clients take turns with the members.
  EtcdOptions options{.prefix = "/a/b/c/d/e/"};
  std::size_t opened = 0;
  for (const auto check : contract) {
    check([&] { return ok(clients.open(etcd.address(opened++), options)); });
    options.prefix.pop_back();
  }
}

}  // namespace
}  // namespace ferry::testing
