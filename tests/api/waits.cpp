// What errors and dumps say about names, tasks and their waits.

#include <algorithm>
#include <ferry/testing.hpp>
#include <thread>

#include "tests/support/pair.hpp"

namespace ferry::testing {
namespace {

/// The worker's waits, once the tasks that have been spawned have run up to their first.
std::vector<WaitInfo> waits_of(const Worker& worker) {
  ok(worker.block_on([]() -> Task<void> { co_return; }));
  return ok(worker.describe()).waits;
}

constexpr int awaiting_line = __LINE__ + 3;
template <class T, class E>
Task<void> only_await(Future<T, E> future) {
  static_cast<void>(co_await future);
}

template <class T, class E>
Future<void> spawn_awaiting(const Worker& worker, Future<T, E> future) {
  return worker.spawn(only_await<T, E>, std::move(future));
}

template <class T, class E>
std::string wait_for(const Worker& worker, Future<T, E> future) {
  auto task = spawn_awaiting(worker, std::move(future));
  const std::vector<WaitInfo> waits = waits_of(worker);
  task.cancel();
  fails(std::move(task), Errc::cancelled);
  REQUIRE(waits.size() == 1);
  return waits[0].what;
}

std::string timeout_of(const Worker& worker, const TagPattern& pattern) {
  return fails(worker.recv(pattern).timeout(0s), Errc::timed_out).message();
}

}  // namespace

TEST_CASE("errors name tags, channels and endpoints, as text") {
  const Node node;
  const Loopback ends(node.worker);
  ends.client.set_name("pre\nfill");
  check_mentions(
      fails(ends.client.recv(Tag("kv").in(Channel("bulk"))).timeout(1ms), Errc::timed_out),
      R"(the receive for tag "kv" in channel "bulk" from "pre\x0afill" (127.0.0.1:)");
  check_mentions(fails(ends.client.send_sync("ack", pattern(8)).timeout(1ms), Errc::timed_out),
                 R"(the send for tag "ack" to "pre\x0afill")");
  CHECK(ok(ends.client.describe()).name == "pre\nfill");
  check_mentions(node.context.dump(), R"( "pre\x0afill" to 127.0.0.1:)");

  check_mentions(timeout_of(node.worker, std::string("a\0\x1b[2J", 6)), R"(tag "a\x00\x1b[2J" )");
  check_mentions(timeout_of(node.worker, ""), R"(tag "" )");
  const std::string longest(87, 'x');
  check_mentions(timeout_of(node.worker, longest), '"' + longest + "\" from");
  check_mentions(timeout_of(node.worker, longest + std::string(mib, 'y')), longest + "\"... from");
  constexpr Tag unseen("made by the compiler");
  check_mentions(timeout_of(node.worker, unseen), "tag #");
  check_mentions(timeout_of(node.worker, Tag("kv").value()),
                 "tag " + std::to_string(Tag("kv").value()));
}

TEST_CASE("a flood of generated names pushes out no literal, and gives no tag a wrong name") {
  const Node node;
  const Tag literal("written in the source");
  std::vector<std::jthread> floods;
  for (const char* prefix : {"a", "bb", "ccc"}) {
    floods.emplace_back([prefix](const std::stop_token& token) {
      for (int count = 0; count < 20'000 || !token.stop_requested(); ++count)
        static_cast<void>(Tag(prefix + std::to_string(count)));
      for (int count = 0; count < 20'000; ++count) {
        char name[32];  // NOLINT(modernize-avoid-c-arrays): it has the type of a literal.
        static_cast<void>(std::snprintf(name, sizeof name, "%s%d", prefix, count));
        static_cast<void>(Tag(name));
      }
    });
  }
  for (int count = 0; count < 50; ++count) {
    const std::string name = "request " + std::to_string(count);
    const std::string text = timeout_of(node.worker, name);
    if (text.find("tag #") == std::string::npos) check_mentions(text, "tag \"" + name + "\" ");
  }
  floods.clear();
  check_mentions(timeout_of(node.worker, literal), "\"written in the source\"");
  check_mentions(timeout_of(node.worker, std::string("the newest")), "\"the newest\"");
}

TEST_CASE("a stuck task shows its name, its line, its age and what it waits for") {
  const Node node;
  const Loopback ends(node.worker);
  auto older = spawn_awaiting(node.worker, ends.client.recv("kv-ready")).named("loader");
  waits_of(node.worker);
  ok(node.worker.sleep(20ms));
  const auto newer = spawn_awaiting(node.worker, node.worker.sleep(1h).named("lease"));
  const std::vector<WaitInfo> waits = waits_of(node.worker);
  REQUIRE(waits.size() == 2);
  CHECK(waits[0].who == "task \"loader\"");
  CHECK(waits[0].what == "a message for tag \"kv-ready\" from " + ends.client.peer_address());
  CHECK(waits[0].where.ends_with("waits.cpp:" + std::to_string(awaiting_line)));
  CHECK(waits[0].age >= 20ms);
  CHECK(waits[0].age > waits[1].age);
  CHECK(waits[1].what == "\"lease\" (the end of a sleep)");
  check_mentions(node.context.dump(), "task \"loader\" at " + waits[0].where + ": has waited ");
  ok(ends.server.send_copy("kv-ready", "go"));
  ok(std::move(older));
  CHECK(waits_of(node.worker).size() == 1);
}

TEST_CASE("each kind of future says what it waits for") {
  const Node node;
  const Worker& worker = node.worker;
  const Loopback ends(worker);
  const Endpoint& peer = ends.client;
  peer.set_name("peer");
  const auto check = [&worker](auto future, std::string_view what) {
    check_mentions(wait_for(worker, std::move(future)), what);
  };
  check(worker.recv(TagPattern()), "a message for any tag from any peer");
  check(peer.recv_value<int>(1), "a message for tag 1 from \"peer\"");
  check(peer.recv_frames(2), "a message for tag 2 from \"peer\"");
  check(peer.send_sync(3, pattern(8)), "which waits for the peer to receive it");
  check(peer.stream().read_exact(pattern(8)), "8 bytes of the stream from \"peer\"");
  check(ends.listener.accept(), "a connection to the listener on " + ends.listener.address());
  check(when_any(peer.recv(4), worker.sleep(1h)), "any of 2 futures (a message for tag 4");
  check(when_all(peer.recv(5), worker.describe()), "a message for tag 5");
  Future<void> chain = worker.sleep(1h);
  for (int count = 0; count < 20'000; ++count) chain = std::move(chain).then([](Result<void>) {});
  check(std::move(chain), "a long chain of futures");

  const Listener silent = ok(worker.listen(
      "127.0.0.1:0", [kept = std::make_shared<std::vector<ConnectionRequest>>()](
                         ConnectionRequest request) { kept->push_back(std::move(request)); }));
  check(worker.connect(silent.address()), "a connection to \"" + silent.address());

  const auto outer =
      spawn_awaiting(worker, spawn_awaiting(worker, worker.sleep(1h)).named("inner"));
  CHECK(std::ranges::count(waits_of(worker), "task \"inner\"", &WaitInfo::what) == 1);
}

TEST_CASE("a task that waits in a collective names the rank") {
  const auto cluster = ok(Cluster::create(2));
  const std::vector<WorkerAddress> addresses{ok(cluster.worker(0).address()),
                                             ok(cluster.worker(1).address())};
  auto joining = Group::from_addresses(cluster.worker(1), 1, addresses);
  const Group first = ok(Group::from_addresses(cluster.worker(0), 0, addresses));
  const Group second = ok(std::move(joining));
  auto task = spawn_awaiting(cluster.worker(0), first.barrier());
  CHECK(waits_of(cluster.worker(0)).at(0).what == "the barrier, which waits for rank 1");
  ok(second.barrier());
  ok(std::move(task));
}

TEST_CASE("a dump says what a future of another worker waits for") {
  const Node node;
  for (const bool is_local : {false, true}) {
    const Worker other = ok(is_local ? node.context.local_worker() : node.context.spawn_worker());
    auto task = spawn_awaiting(node.worker, other.recv("far"));
    ok(node.worker.block_on([]() -> Task<void> { co_return; }));
    check_mentions(node.context.dump(1h),
                   "for a message for tag \"far\" from any peer (on another worker)");
    task.cancel();
    fails(std::move(task), Errc::cancelled);
  }
}

TEST_CASE("each dump asks other workers anew, and those ask in turn") {
  const Node node;
  const Worker other = ok(node.context.spawn_worker());
  auto [promise, kept] = make_promise<void>(other);
  auto task = spawn_awaiting(node.worker, when_all(std::move(kept), node.worker.recv("near")));
  ok(node.worker.block_on([]() -> Task<void> { co_return; }));
  const auto task_line = [&node] {
    const std::string dump = node.context.dump(1h);
    const std::size_t start = dump.find("task");
    return dump.substr(start, dump.find('\n', start) - start);
  };
  check_mentions(task_line(), "promise");
  check_mentions(task_line(), "\"near\"");
  promise.set();
  ok(other.sleep(1ms));
  CHECK(task_line().find("promise") == std::string::npos);
  task.cancel();
  fails(std::move(task), Errc::cancelled);
}

TEST_CASE("ten thousand tasks give a short dump that hides no other wait") {
  const Node node;
  const auto sleep = [&node]() -> Task<void> { static_cast<void>(co_await node.worker.sleep(1h)); };
  for (int count = 0; count < 5000; ++count) {
    spawn_awaiting(node.worker, node.worker.recv(count)).detach();
    node.worker.spawn(sleep).detach();
  }
  const std::vector<WaitInfo> waits = waits_of(node.worker);
  CHECK(waits.size() == 10);
  CHECK(std::ranges::is_sorted(waits, std::greater(), &WaitInfo::age));
  CHECK(std::ranges::count(waits, "5000 x task", &WaitInfo::who) == 1);
  CHECK(std::ranges::count(waits, "4992 x other task", &WaitInfo::who) == 1);
}

}  // namespace ferry::testing
