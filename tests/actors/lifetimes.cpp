#include <csignal>
#include <filesystem>
#include <fstream>
#include <future>

#include "tests/support/pair.hpp"

namespace ferry::testing {
namespace {

std::ptrdiff_t entries_in(const char* folder) {
  return std::distance(std::filesystem::directory_iterator(folder),
                       std::filesystem::directory_iterator());
}

int shared_mappings() {
  std::ifstream maps("/proc/self/maps");
  int count = 0;
  for (std::string line; std::getline(maps, line);)
    count += line.find("memfd:ferry") != std::string::npos ? 1 : 0;
  return count;
}

}  // namespace

TEST_CASE("handles and futures and buffers outlive their context") {
  Node node;
  Loopback ends(node.worker);
  ok(ends.client.send_copy(1, "kept"));
  ok(ends.client.send_copy(1, "never looked at"));
  const Message message = ok(ends.server.recv(1));
  auto unread = ok(when_all(ends.server.recv(1)));
  auto pending = node.worker.recv(2);
  ok(std::move(node.context).shutdown());

  CHECK(message.data.text() == "kept");
  fails(pending.wait(), Errc::closed);
  const auto refused = ends.client.send(1, Buffer::copy_of("back")).wait();
  CHECK(refused.error().buffer.text() == "back");
  CHECK_FALSE(ends.client.recv(1).wait().ok());
  fails(ends.listener.accept(), Errc::closed);
  fails(node.worker.connect("127.0.0.1:1"), Errc::closed);
  fails(node.worker.listen("127.0.0.1:0"), Errc::closed);
  fails(node.worker.recv(any_tag).timeout(1h), Errc::closed);
  CHECK_FALSE(static_cast<bool>(node.worker.post([] { FAIL_CHECK("ran on a stopped worker"); })));
  ok(std::move(ends.client).close());
  ok(std::move(ends.listener).close());
  ok(std::move(node.worker).close());
}

TEST_CASE("a context leaves no descriptor or mapping behind") {
  const Options link = each_link();
  const auto descriptors = entries_in("/proc/self/fd");
  for (const bool local : {false, true}) {
    const Node first(link, local);
    const Node second(link);
    const Listener listener = ok(first.worker.listen("127.0.0.1:0"));
    for (int count = 0; count < 10; ++count) {
      const Endpoint client = ok(second.worker.connect(listener.address()));
      ok(client.send(1, pattern(mib)));
    }
  }
  CHECK(entries_in("/proc/self/fd") == descriptors);
  CHECK(shared_mappings() == 0);
}

TEST_CASE("closing a worker fails its awaits and leaves other workers alone") {
  const Node node;
  const Worker other = ok(node.context.spawn_worker());
  const auto wait_for_mail = [&node]() -> Task<Errc> {
    const auto message = co_await node.worker.recv(any_tag);
    co_return message.error().code();
  };
  auto task = node.worker.spawn(wait_for_mail);
  ok(node.worker.sleep(1ms));
  ok(node.worker.clone().close());
  CHECK(ok(task.wait()) == Errc::closed);
  ok(other.sleep(0s));
}

TEST_CASE("shutdown reports what frozen peers did not confirm and closes the others") {
  Pair pair({{"close_timeout", "1s"}, {"log_level", "error"}}, [](Side& side) {
    CHECK(side.await_ending().code() == Errc::peer_closed);
    CHECK(has_pattern(ok(side.peer().recv(1)), mib));
  });
  for (int count = 0; count < 15; ++count) pair.add(idle).signal(SIGSTOP);
  for (const Endpoint& peer : pair.endpoints) peer.send(1, pattern(mib)).detach();
  // One after another, these would outlast the context's own deadline.
  check_mentions(fails(std::move(pair.context).shutdown(), Errc::timed_out), "1 message to");
  CHECK(pair.process().wait() == 0);
}

TEST_CASE("shutdown keeps its deadline when user code holds a worker") {
  Node node({{"close_timeout", "1ms"}, {"log_level", "error"}});
  std::promise<void> holding;
  std::promise<void> release;
  node.worker.post([&holding, released = release.get_future()] {
    holding.set_value();
    released.wait();
  });
  holding.get_future().wait();
  check_mentions(fails(std::move(node.context).shutdown(), Errc::timed_out), "held by user code");
  release.set_value();
  ok(std::move(node.worker).close());
}

TEST_CASE("a context can be dropped by its own worker") {
  Node node;
  const auto drop = [](Context /*dropped*/) -> Task<void> { co_return; };
  auto pending = node.worker.recv(1);
  ok(node.worker.spawn(drop, std::move(node.context)));
  fails(pending.wait(), Errc::closed);
}

TEST_CASE("failures that nobody awaits are logged") {
  const Routine routine = [](const auto&) {
    const Node node;
    const Loopback ends(node.worker);
    const auto thrower = []() -> Task<void> {
      throw std::runtime_error("line one\nline two");
      co_return;
    };
    node.worker.spawn(thrower).detach();
    ends.client.send_sync(1, Buffer()).timeout(1ms).detach();
    ok(node.worker.sleep(20ms));
  };
  const std::string log = output_of(command_for(routine));
  check_mentions(log, "a task threw: line one\\x0aline two");
  check_mentions(log, "a send that nobody awaits failed");
  check_mentions(log, "1 message to 127.0.0.1");
}

TEST_CASE("a moved-from handle aborts with its name") {
  const Routine routine = [](const std::vector<std::string>& arguments) {
    Node node;
    Loopback ends(node.worker);
    auto future = ends.client.flush();
    ok(future.wait());
    const auto moved = std::tuple(std::move(node), std::move(ends));
    // NOLINTBEGIN(bugprone-use-after-move,clang-analyzer-cplusplus.Move): this is the misuse.
    if (arguments[0] == "Future") future.cancel();
    if (arguments[0] == "Endpoint") ends.client.recv(1).detach();
    if (arguments[0] == "Listener") ends.listener.accept().detach();
    if (arguments[0] == "Worker") node.worker.sleep(0s).detach();
    if (arguments[0] == "Context") ok(node.context.spawn_worker());
    // NOLINTEND(bugprone-use-after-move,clang-analyzer-cplusplus.Move)
  };
  for (const std::string type : {"Future", "Endpoint", "Listener", "Worker", "Context"}) {
    const Outcome outcome = run(command_for(routine, {type}));
    CHECK(outcome.status == 128 + SIGABRT);
    check_mentions(outcome.output, "moved-from or consumed handle: " + type);
  }
}

}  // namespace ferry::testing
