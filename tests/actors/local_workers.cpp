#include <poll.h>

#include <thread>

#include "tests/support/pair.hpp"

namespace ferry::testing {
namespace {

bool readable(int fd, int milliseconds) {
  pollfd watched{fd, POLLIN, 0};
  return ::poll(&watched, 1, milliseconds) == 1;
}

/// Drives `worker` as a foreign event loop would, so a missed signal hangs it.
template <class T, class E>
Result<T, E> await_by_descriptor(const Worker& worker, Future<T, E> future) {
  const int fd = ok(worker.event_fd());
  while (!future.ready()) {
    if (readable(fd, -1)) ok(worker.progress());
  }
  return future.wait();
}

}  // namespace

TEST_CASE("a local worker runs only while its thread drives it") {
  const Node node({}, true);
  std::optional<std::thread::id> ran_on;
  const auto note_thread = [&ran_on]() -> Task<int> {
    ran_on = std::this_thread::get_id();
    co_return 7;
  };
  auto task = node.worker.spawn(note_thread());
  CHECK_FALSE(ran_on);
  CHECK(ok(node.worker.progress()) > 0);
  CHECK(task.ready());
  CHECK(ran_on == std::this_thread::get_id());
  CHECK(ok(node.worker.block_on(note_thread)) == 7);
}

TEST_CASE("two local workers on one thread talk to each other in every idle mode") {
  const Options link = each_link();
  for (const IdleMode mode : {IdleMode::adaptive, IdleMode::polling, IdleMode::blocking}) {
    const Node first(link, true);
    const Node second(link, true);
    first.worker.set_idle_mode(mode);
    second.worker.set_idle_mode(mode);
    const Listener listener = ok(first.worker.listen("127.0.0.1:0"));
    const Endpoint client = ok(second.worker.connect(listener.address()));
    const Endpoint server = ok(listener.accept());
    ok(client.send(1, pattern(mib)));
    CHECK(has_pattern(ok(server.recv(1)), mib));
  }
}

TEST_CASE("event_fd is readable for every kind of work and quiet otherwise") {
  const Options link = each_link();
  const Node local(link, true);
  const Node remote(link);
  const auto serve = [](Endpoint peer) -> Task<void> {
    while (auto message = co_await peer.recv(any_tag))
      peer.send(1, std::move(message->data)).detach();
  };
  const Listener listener = ok(remote.worker.listen("127.0.0.1:0", serve));
  const auto await = [&local](auto future) {
    return ok(await_by_descriptor(local.worker, std::move(future)));
  };
  Endpoint peer = await(local.worker.connect(listener.address()));
  for (std::uint64_t round = 0; round < 300; ++round) {
    const std::size_t size = round % 100 == 0 ? 4 * mib : round;
    await(peer.send(1, pattern(size, round)));
    REQUIRE(has_pattern(await(peer.recv(1)), size, round));
  }
  await(local.worker.sleep(5ms));
  fails(await_by_descriptor(local.worker, peer.recv(1).timeout(5ms)), Errc::timed_out);

  const int fd = ok(local.worker.event_fd());
  int turns = 0;
  for (; turns < 100 && readable(fd, 20); ++turns) ok(local.worker.progress());
  CHECK(turns < 100);

  Future<void> from_afar;
  std::thread([&] { from_afar = peer.flush(); }).join();
  await(std::move(from_afar));
  await(std::move(peer).close());
}

TEST_CASE("progress is refused where it cannot work") {
  const Node node({}, true);
  const Worker threaded = ok(node.context.spawn_worker());
  fails(threaded.progress(), Errc::unsupported);
  fails(threaded.event_fd(), Errc::unsupported);
  std::thread([&node] { fails(node.worker.progress(), Errc::unsupported); }).join();
  bool started = false;
  const auto start = [&started]() -> Task<void> {
    started = true;
    co_return;
  };
  const auto nest = [&]() -> Task<void> {
    fails(node.worker.progress(), Errc::would_deadlock);
    fails(node.worker.sleep(1h), Errc::would_deadlock);
    fails(node.context.local_worker(), Errc::unsupported);
    fails(node.worker.block_on(start), Errc::would_deadlock);
    co_return;
  };
  ok(node.worker.block_on(nest));
  ok(node.worker.sleep(0s));
  CHECK_FALSE(started);
  ok(node.worker.clone().close());
  fails(node.worker.progress(), Errc::closed);
}

TEST_CASE("a direct call never overtakes a send from another thread") {
  const Node node(each_link(), true);
  const Loopback ends(node.worker);
  for (std::uint64_t index = 0; index < 100; index += 2) {
    std::thread([&] { ends.client.send_value(1, index).detach(); }).join();
    ends.client.send_value(1, index + 1).detach();
  }
  for (std::uint64_t index = 0; index < 100; ++index)
    REQUIRE(ok(ok(ends.server.recv(1)).data.as<std::uint64_t>()) == index);
}

TEST_CASE("a local worker closes gracefully when its thread ends") {
  const Node node;
  const Listener listener = ok(node.worker.listen("127.0.0.1:0"));
  std::optional<Endpoint> survivor;
  std::thread([&] {
    survivor = ok(ok(node.context.local_worker()).connect(listener.address()));
    survivor->send(1, pattern(mib)).detach();
  }).join();
  CHECK(has_pattern(ok(ok(listener.accept()).recv(1)), mib));
  CHECK((survivor && !survivor->is_open()));
}

}  // namespace ferry::testing
