#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <ferry/actor.hpp>
#include <filesystem>
#include <future>
#include <thread>

#include "tests/support/own_loopback.hpp"
#include "tests/support/pair.hpp"
#include "tests/support/raw_socket.hpp"

namespace ferry::testing {
namespace {

/// A request from outside any actor, and its answer: a `T`, or nothing for `void`.
template <class T = void, class... Args>
Result<T> ask(const Node& node, const caf::actor& actor, const Args&... args) {
  const caf::scoped_actor self(system_of(node.context));
  Result<T> answer = Error(Errc::timed_out, "no answer");
  const auto on_error = [&answer](const caf::error& error) { answer = from_caf_error(error); };
  if constexpr (std::is_void_v<T>) {
    self->request(actor, caf::infinite, args...).receive([&answer] { answer = {}; }, on_error);
  } else {
    self->request(actor, caf::infinite, args...)
        .receive([&answer](const T& value) { answer = value; }, on_error);
  }
  return answer;
}

template <class T>
T taken(const Cell<T>& cell) {
  auto value = cell.take();
  if (!value) fail_test("the cell is empty", __FILE__, __LINE__);
  return std::move(*value);
}

std::vector<Child> children_of(const Node& node, const caf::actor& parent) {
  return ok(ask<std::vector<Child>>(node, parent, children_atom_v));
}

caf::actor child_named(const Node& node, std::string_view name) {
  const auto children = children_of(node, actor_of(node.worker));
  const auto found = std::ranges::find(children, name, &Child::name);
  return found != children.end() ? found->actor : nullptr;
}

/// Runs `cause`, and returns the reason in the down message that follows.
template <class Cause>
Error down_after(const Node& node, const caf::actor& actor, Cause cause) {
  const caf::scoped_actor self(system_of(node.context));
  self->monitor(actor);
  cause();
  caf::error reason;
  self->receive([&reason](const caf::down_msg& down) { reason = down.reason; });
  return from_caf_error(reason);
}

void kill(const Node& node, const caf::actor& actor) {
  down_after(node, actor, [&actor] { caf::anon_send_exit(actor, caf::exit_reason::kill); });
}

/// The supervisor may hear of an exit just after the test does.
caf::actor successor(const Node& node, std::string_view name, const caf::actor& previous) {
  while (true) {
    if (auto current = child_named(node, name); current != previous) return current;
  }
}

const Options quiet{{"log_level", "error"}};

}  // namespace

TEST_CASE("an ordinary actor sends and receives through an endpoint") {
  const Pair pair(each_link(), echo);
  std::promise<Message> received;
  std::promise<std::thread::id> worker_thread;
  std::thread::id actor_thread;
  pair.worker.post([&] { worker_thread.set_value(std::this_thread::get_id()); });
  const auto client = [&](caf::event_based_actor* self, const caf::actor& endpoint) {
    self->send(endpoint, send_atom_v, Tag("ping"), BufferCell(pattern(mib)));
    self->request(endpoint, caf::infinite, recv_atom_v, any_tag).then([&](const MessageCell& cell) {
      actor_thread = std::this_thread::get_id();
      received.set_value(taken(cell));
    });
  };
  const auto actor = system_of(pair.context).spawn(client, actor_of(pair.peer()));
  const Message message = received.get_future().get();
  CHECK(message.tag == Tag("ping"));
  CHECK(has_pattern(message, mib));
  CHECK(actor_thread != worker_thread.get_future().get());
}

TEST_CASE("every operation has a message form") {
  const Node node;
  const caf::actor worker = actor_of(node.worker);
  const Listener listener =
      taken(ok(ask<Cell<Listener>>(node, worker, listen_atom_v, std::string("127.0.0.1:0"))));
  const Endpoint client =
      taken(ok(ask<Cell<Endpoint>>(node, worker, connect_atom_v, listener.address())));
  const Endpoint server = taken(ok(ask<Cell<Endpoint>>(node, actor_of(listener), accept_atom_v)));
  const caf::actor from = actor_of(client);
  const caf::actor to = actor_of(server);

  for (const char* text : {"one", "two", "three", "four"})
    ok(ask(node, from, send_atom_v, Tag(1), Bytes::copy_of(text)));
  ok(ask(node, from, flush_atom_v));
  ok(ask(node, from, writable_atom_v));
  CHECK(taken(ok(ask<Cell<From<Message>>>(node, worker, recv_atom_v, Tag(1)))).sender == server);
  CHECK(taken(ok(ask<FilledCell>(node, to, recv_into_atom_v, any_tag, BufferCell(pattern(10)))))
            .size == 3);
  const BufferCell too_large(pattern(10));
  fails(ask<FilledCell>(node, to, recv_exact_atom_v, Tag(1), too_large), Errc::too_short);
  CHECK(taken(too_large).size() == 10);
  fails(ask(node, from, send_atom_v, Tag(1), too_large), Errc::invalid_argument);
  CHECK(text_of(ok(taken(ok(ask<Cell<Probe>>(node, to, probe_atom_v, Tag(1)))).recv())) == "four");
  fails(ask<MessageCell>(node, to, recv_atom_v, Tag(1), caf::timespan(1ms)), Errc::timed_out);

  auto matching = server.recv(2);
  ok(ask(node, from, send_sync_atom_v, Tag(2), BufferCell(Buffer::copy_of("sync"))));
  CHECK(text_of(ok(matching.wait())) == "sync");
  check_mentions(fails(ask(node, from, std::string("nonsense")), Errc::invalid_argument),
                 "no message of that form");
  ok(ask(node, from, close_atom_v));
  ok(ask(node, actor_of(listener), close_atom_v));
  CHECK_FALSE(client.is_open());
  CHECK_FALSE(listener.is_open());

  const Loopback ends(node.worker);
  ok(ask(node, actor_of(ends.client), abort_atom_v));
  fails(ends.server.recv(1), Errc::peer_lost);
}

TEST_CASE("a direct call never overtakes a send by message") {
  const Node node(each_link());
  const Loopback ends(node.worker);
  const auto alternate = [&ends] {
    for (int index = 0; index < 200; index += 2) {
      caf::anon_send(actor_of(ends.client), send_atom_v, Tag(index), Bytes());
      ends.client.send(index + 1, Buffer()).detach();
    }
  };
  node.worker.post(alternate);
  for (int index = 0; index < 200; ++index)
    REQUIRE(ok(ends.server.recv(any_tag)).tag == Tag(index));
  alternate();
  for (int index = 0; index < 200; ++index)
    REQUIRE(ok(ends.server.recv(any_tag)).tag == Tag(index));
}

TEST_CASE("a message in a cell that nobody takes is not lost") {
  const Node node;
  const Loopback ends(node.worker);
  ok(ends.client.send_copy(1, "kept"));
  ok(ask<MessageCell>(node, actor_of(ends.server), recv_atom_v, Tag(1)));
  CHECK(text_of(ok(ends.server.recv(1))) == "kept");
}

TEST_CASE("a monitor hears of a lost peer at once and what arrived is still receivable") {
  const Pair pair(each_link(), [](Side& side) {
    ok(side.peer().send_copy(1, "last words"));
    side.tell();
    idle(side);
  });
  pair.hear();
  const caf::actor endpoint = actor_of(pair.peer());
  const Error reason = down_after(pair, endpoint, [&pair] { pair.process().signal(SIGKILL); });
  CHECK(reason.code() == Errc::peer_lost);
  check_mentions(reason, pair.peer().peer_address());
  CHECK(text_of(taken(ok(ask<MessageCell>(pair, endpoint, recv_atom_v, Tag(1))))) == "last words");
  fails(ask<MessageCell>(pair, endpoint, recv_atom_v, Tag(1)), Errc::peer_lost);
}

TEST_CASE("a continuation bound to an actor runs in that actor") {
  const Node node;
  std::promise<bool> in_handler;
  const auto waiter = [&](caf::event_based_actor* self, int /*unused*/) {
    node.worker.sleep(1ms).via(in_actor(self)).then([&in_handler, self](const Result<void>& slept) {
      in_handler.set_value(slept.ok() && self->current_message_id().is_response());
    });
  };
  system_of(node.context).spawn(waiter, 0);
  CHECK(in_handler.get_future().get());
}

TEST_CASE("errors convert to CAF's and back") {
  const Error original(Errc::refused, "nobody home",
                       std::make_error_code(std::errc::connection_refused));
  const Error back = from_caf_error(to_caf_error(original));
  CHECK(to_string(back) == "refused: nobody home");
  CHECK(back.error_code() == std::errc::connection_refused);
  CHECK(from_caf_error(to_caf_error({Errc::closed, ""})).error_code() == Errc::closed);
  CHECK(from_caf_error(caf::sec::request_timeout).code() == Errc::timed_out);
}

TEST_CASE("the tree has every actor") {
  const Node node;
  const Loopback ends(node.worker);
  const auto workers = children_of(node, actor_of(node.context));
  REQUIRE(workers.size() == 1);
  CHECK(workers.front().actor == actor_of(node.worker));

  std::vector<std::string> names;
  for (const Child& child : children_of(node, actor_of(node.worker)))
    names.push_back(child.name.substr(0, child.name.find(" 127")));
  CHECK(names == std::vector<std::string>{"transport shm", "transport tcp", "transport cuda",
                                          "listener", "endpoint", "endpoint"});
}

TEST_CASE("a listener that fails is restarted on the same address") {
  const Node node(quiet);
  const Loopback ends(node.worker, own_loopback());
  auto accepting = ends.listener.accept();
  const caf::actor first = actor_of(ends.listener);
  kill(node, first);
  const caf::actor second = successor(node, "listener", first);
  CHECK(second == actor_of(ends.listener));
  const Endpoint client = ok(node.worker.connect(ends.listener.address()));
  CHECK(ok(accepting.wait()).transport() == "shm");
  CHECK(ends.client.is_open());
  CHECK(ok(node.worker.describe()).restarts == 1);
}

TEST_CASE("a transport that fails is restarted and ends only its own endpoints") {
  const Node node(quiet);
  const Node tcp_only({{"transports", "tcp"}});
  const Loopback over_shm(node.worker);
  const Endpoint over_tcp = ok(tcp_only.worker.connect(over_shm.listener.address()));
  const caf::actor first = child_named(node, "transport shm");
  auto receiving = over_shm.client.recv(1);
  kill(node, first);
  CHECK(successor(node, "transport shm", first) != nullptr);
  check_mentions(fails(receiving.wait(), Errc::system), "the shm transport failed");
  ok(over_tcp.flush());
  CHECK(ok(node.worker.describe()).restarts == 1);
  CHECK(Loopback(node.worker).client.transport() == "shm");
}

TEST_CASE("an endpoint whose actor is killed is reported and not restarted") {
  const Node node(quiet);
  const Loopback ends(node.worker);
  auto receiving = ends.client.recv(1);
  kill(node, actor_of(ends.client));
  fails(receiving.wait(), Errc::system);
  fails(ends.server.recv(1), Errc::peer_lost);
  while (children_of(node, actor_of(node.worker)).size() > 4) {
  }
}

TEST_CASE("a transport that keeps failing is given up alone") {
  const Node node(quiet);
  const Node tcp_only({{"transports", "tcp"}});
  const Listener listener = ok(node.worker.listen("127.0.0.1:0"));
  const Endpoint healthy = ok(tcp_only.worker.connect(listener.address()));
  for (int failures = 0; failures < 11; ++failures) {
    caf::actor transport;
    while (!(transport = child_named(node, "transport shm"))) ok(node.worker.sleep(5ms));
    kill(node, transport);
    while (child_named(node, "transport shm") == transport) {
    }
  }
  CHECK(std::ranges::count(ok(node.worker.describe()).transports, "shm") == 0);
  ok(healthy.flush());
  const Loopback ends(node.worker);
  CHECK(ends.client.transport() == "tcp");
  check_mentions(to_string(ok(ends.client.describe())),
                 "gave up on transport shm after 10 restarts");
}

TEST_CASE("a listener that cannot restart is tried again with pauses, and harms no endpoint") {
  namespace fs = std::filesystem;
  const fs::path folder =
      fs::temp_directory_path() / ("ferry restart " + std::to_string(::getpid()));
  fs::create_directory(folder);
  const Node node(quiet);
  Loopback ends(node.worker, "unix:" + (folder / "socket").string());
  auto accepting = ends.listener.accept();
  fs::remove_all(folder);
  kill(node, actor_of(ends.listener));
  while (ok(node.worker.describe()).restarts < 7) ok(node.worker.sleep(5ms));
  CHECK(ends.listener.is_open());
  SUBCASE("until it can") {
    fs::create_directory(folder);
    successor(node, "listener", nullptr);
    const Endpoint later = ok(node.worker.connect(ends.listener.address()));
    ok(accepting.wait());
  }
  SUBCASE("until it is closed") {
    ok(std::move(ends.listener).close());
    CHECK(ok(node.worker.describe()).restarts < 10);
    fails(accepting.wait(), Errc::closed);
  }
  SUBCASE("until it is given up") {
    check_mentions(fails(std::move(accepting).timeout(60s), Errc::closed),
                   "gave up on listener after 10 restarts");
    CHECK_FALSE(ends.listener.is_open());
  }
  ok(ends.client.flush());
  fs::remove_all(folder);
}

TEST_CASE("a handshake does not outlive its transport") {
  const Node node(quiet);
  const Listener listener = ok(node.worker.listen("127.0.0.1:0"));
  const std::string handshake = plain_handshake();
  const auto dialler = RawSocket::connect(listener.address());
  // All but the request for the link. The acceptance says that the acceptor is waiting for that.
  dialler.write(handshake.substr(0, handshake.size() - 2));
  const std::string opening = dialler.read(15);
  CHECK(dialler.read(static_cast<unsigned char>(opening.at(13)) + 2U)
            .ends_with(std::string(2, '\0')));
  const caf::actor first = child_named(node, "transport tcp");
  kill(node, first);
  successor(node, "transport tcp", first);
  dialler.write(std::string(2, '\0'));
  CHECK(dialler.read(3).size() == 2);
  fails(listener.accept().timeout(0s), Errc::timed_out);
}

TEST_CASE("killing the root takes the whole tree down") {
  const Node node(quiet);
  const Loopback ends(node.worker);
  auto receiving = ends.client.recv(1);
  auto from_anyone = node.worker.recv(1);
  kill(node, actor_of(node.context));
  CHECK_FALSE(receiving.wait().ok());
  fails(from_anyone.wait(), Errc::closed);
  CHECK_FALSE(ends.listener.is_open());
  fails(node.context.spawn_worker(), Errc::closed);
}

TEST_CASE("the receive of an actor that has exited is withdrawn") {
  const Node node;
  const Loopback ends(node.worker);
  {
    const caf::scoped_actor self(system_of(node.context));
    self->send(actor_of(ends.server), recv_atom_v, any_tag);
    ok(node.worker.sleep(0s));
  }
  auto first = ends.server.recv(1);
  auto second = ends.server.recv(1);
  node.worker.post([&ends] {
    for (const char* text : {"a", "b"}) ends.client.send_copy(1, text).detach();
  });
  CHECK(text_of(ok(first.wait())) == "a");
  CHECK(text_of(ok(second.wait())) == "b");
}

TEST_CASE("waiting for all actors does not wait for Ferry's") {
  const Node node;
  const Loopback ends(node.worker);
  system_of(node.context).await_all_actors_done();
  CHECK(system_of(node.context).registry().running() == 0);
}

TEST_CASE("a static context whose system was used ends cleanly") {
  const Routine routine = [](const auto&) {
    static const Node node({}, true);
    const caf::scoped_actor self(system_of(node.context));
  };
  for (int round = 0; round < 5; ++round) {
    const Outcome outcome = run(command_for(routine));
    CHECK(outcome.output == "");
    CHECK(outcome.status == 0);
  }
}

}  // namespace ferry::testing
