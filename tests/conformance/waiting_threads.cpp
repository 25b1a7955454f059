// A thread that keeps waiting for a worker of another thread may poll that worker's links itself.

#include <future>
#include <thread>

#include "tests/support/pair.hpp"

namespace ferry::testing {
namespace {

void round_trips(const Endpoint& peer, Tag tag, std::uint64_t count) {
  for (std::uint64_t number = 0; number < count; ++number) {
    ok(peer.send_value(tag, number));
    if (number % 2 == 0) {
      REQUIRE(ok(peer.recv_value<std::uint64_t>(tag)) == number);
      continue;
    }
    const Message message = ok(peer.recv(tag).timeout(1min));
    REQUIRE(ok(message.data.as<std::uint64_t>()) == number);
  }
}

std::thread::id thread_of(const Worker& worker) {
  return ok(worker.spawn([]() -> Task<std::thread::id> { co_return std::this_thread::get_id(); }));
}

/// Echoes, and sends an active message before every hundredth echo and for each under tag 0.
void echo_and_notify(Side& side) {
  side.worker.on_am("echo", [](ActiveMessage message) { return std::move(message.data); });
  ok(side.worker.spawn([&side]() -> Task<void> {
    for (std::uint64_t count = 1; auto message = co_await side.peer().recv(any_tag); ++count) {
      if (count % 100 == 0 || message->tag == 0) ok(co_await side.peer().am_send_copy("note", ""));
      ok(co_await side.peer().send(message->tag, std::move(message->data)));
    }
  }));
}

}  // namespace

TEST_CASE("a thread that keeps waiting never runs its worker's handlers, tasks or callbacks") {
  const Pair pair(each_link(), echo_and_notify);
  const std::thread::id own = thread_of(pair.worker);
  std::atomic<int> notes = 0;
  pair.worker.on_am("note", [&](const ActiveMessage&) {
    CHECK(std::this_thread::get_id() == own);
    ++notes;
  });
  for (int round = 0; round < 10; ++round) {
    auto continued =
        pair.peer().recv(2).then([](const Result<Message>&) { return std::this_thread::get_id(); });
    round_trips(pair.peer(), 1, 99);
    ok(pair.peer().send_copy(2, ""));
    CHECK(ok(std::move(continued)) == own);
    for (int call = 0; call < 30; ++call)
      CHECK(text_of(ok(pair.peer().call("echo", Buffer::copy_of("x")))) == "x");
  }
  CHECK(thread_of(pair.worker) == own);
  CHECK(notes == 10);
}

TEST_CASE("a worker goes on when the thread that kept waiting for it stops") {
  const Pair pair(each_link(), echo_and_notify);
  round_trips(pair.peer(), 1, 10);
  std::promise<void> noted;
  pair.worker.on_am("note", [&noted](const ActiveMessage&) { noted.set_value(); });
  round_trips(pair.peer(), 1, 80);
  ok(pair.peer().send_copy(0, ""));
  noted.get_future().wait();
  ok(pair.peer().recv(0));
  pair.worker.on_am("note", [](const ActiveMessage&) {});
  round_trips(pair.peer(), 1, 80);
  fails(pair.peer().recv("nothing").timeout(10us), Errc::timed_out);
  round_trips(pair.peer(), 1, 80);
  fails(pair.peer().recv("nothing").timeout(5ms), Errc::timed_out);
}

TEST_CASE("several threads keep waiting for one worker") {
  const Pair pair(each_link(), echo_and_notify);
  pair.worker.on_am("note", [](const ActiveMessage&) {});
  std::vector<std::jthread> threads;
  for (std::uint64_t tag = 1; tag <= 3; ++tag)
    threads.emplace_back([&pair, tag] { round_trips(pair.peer(), tag, tag * thinned(700U, 70U)); });
}

TEST_CASE("a thread that keeps waiting learns that its worker has closed") {
  Pair pair(each_link(), echo);
  const Endpoint peer = pair.peer().clone();
  round_trips(peer, 1, 100);
  std::promise<void> going;
  const std::jthread closer([&] {
    going.get_future().wait();
    ok(pair.worker.clone().close());
  });
  round_trips(peer, 1, 100);
  going.set_value();
  while (peer.send_copy(1, "").wait() && peer.recv(1).wait()) {
  }
  fails(peer.recv("nothing"), Errc::closed);
}

}  // namespace ferry::testing
