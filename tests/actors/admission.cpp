#include <algorithm>
#include <future>

#include "tests/support/own_loopback.hpp"
#include "tests/support/pair.hpp"

namespace ferry::testing {
namespace {

std::string reason_against(const EndpointInfo& info, const std::string& name) {
  const auto found = std::ranges::find(info.passed_over, name, &PassedOver::name);
  return found != info.passed_over.end() ? found->reason : "none";
}

EndpointInfo connection_between(const Options& dialler, const Options& acceptor) {
  const Node client(dialler);
  const Node server(acceptor);
  return ok(ok(client.worker.connect(ok(server.worker.address()))).describe());
}

}  // namespace

TEST_CASE("a listener accepts or rejects each connection") {
  const Options link = each_link();
  const Node server(link);
  const Node client(link);
  const auto screen = [](ConnectionRequest request) -> Task<Result<void>> {
    check_mentions(request.peer_address(), "127.0.0.1:");
    if (request.greeting() != std::string("open\0sesame", 11)) {
      if (request.greeting() == "wrong") std::move(request).reject("wrong\nword");
      co_return {};
    }
    FERRY_CO_TRY(const Endpoint peer, co_await std::move(request).accept());
    co_return co_await peer.send_copy(1, "welcome");
  };
  const Listener listener = ok(server.worker.listen("127.0.0.1:0", screen));
  const auto knock = [&](const std::string& greeting) {
    return client.worker.connect(listener.address(), greeting);
  };
  check_mentions(fails(knock("wrong"), Errc::refused), "rejected the connection: wrong\\x0aword");
  check_mentions(fails(knock(std::string(max_greeting_size, 'x')), Errc::refused),
                 "did not accept it");
  fails(knock(std::string(max_greeting_size + 1, 'x')), Errc::invalid_argument);
  const Endpoint peer = ok(knock({"open\0sesame", 11}));
  CHECK(text_of(ok(peer.recv(1))) == "welcome");
  fails(listener.accept(), Errc::invalid_argument);
}

TEST_CASE("accepting a dialler that has given up fails") {
  std::promise<ConnectionRequest> held;
  const Node node;
  const Listener listener = ok(node.worker.listen(
      "127.0.0.1:0", [&held](ConnectionRequest request) { held.set_value(std::move(request)); }));
  auto connecting = node.worker.connect(listener.address());
  ConnectionRequest request = held.get_future().get();
  connecting.cancel();
  fails(connecting.wait(), Errc::cancelled);
  check_mentions(fails(std::move(request).accept(), Errc::refused), "hung up");
}

TEST_CASE("a dialler that gave up before the listener got to it is not offered") {
  const Node server({}, true);
  const Node client;
  std::vector<std::string> greetings;
  const auto screen = [&greetings](const ConnectionRequest& request) {
    greetings.push_back(request.greeting());
  };
  const Listener listener = ok(server.worker.listen("127.0.0.1:0", screen));
  // The server's worker is local, so it does nothing while this thread waits for a plain future.
  std::async(std::launch::async, [&] {
    fails(client.worker.connect(listener.address(), "gone").timeout(20ms), Errc::timed_out);
    ok(client.worker.clone().close());
  }).get();
  fails(server.worker.connect(listener.address(), "here"), Errc::refused);
  CHECK(greetings == std::vector<std::string>{"here"});
}

TEST_CASE("a detached endpoint stays open until its peer closes") {
  Node server;
  const Node client;
  server.worker.on_am(1, [](ActiveMessage message) { return std::move(message.data); });
  Listener listener =
      ok(server.worker.listen("127.0.0.1:0", [](Endpoint peer) { std::move(peer).detach(); }));
  Endpoint peer = ok(client.worker.connect(listener.address()));
  for (int round = 0; round < 3; ++round) CHECK(ok(peer.call(1, pattern(3))).size() == 3);
  CHECK(ok(server.worker.describe()).endpoints.size() == 1);
  ok(std::move(peer).close());
}

TEST_CASE("a worker address reaches its own worker or nothing") {
  const Node node({{"worker_host", own_loopback_host()}});
  Worker gone = ok(node.context.spawn_worker());
  const WorkerAddress address = ok(gone.address());
  CHECK(ok(WorkerAddress::from_bytes(" " + address.text() + "\r\n")) == address);
  for (std::size_t index = 0; index < address.text().size(); ++index) {
    std::string text = address.text();
    fails(WorkerAddress::from_bytes(text.substr(0, index)), Errc::invalid_argument);
    text[index] = text[index] == '0' ? '1' : '0';
    fails(WorkerAddress::from_bytes(text), Errc::invalid_argument);
  }
  const std::string port = ok(node.worker.connect(address)).peer_address();
  check_mentions(fails(node.worker.connect(port), Errc::refused), "belongs to a worker address");
  ok(std::move(gone).close());
  fails(node.worker.connect(address), Errc::refused);
  const Listener successor = ok(node.worker.listen(port));
  check_mentions(fails(node.worker.connect(address), Errc::refused), "has gone");
}

TEST_CASE("worker_host names a host or an interface") {
  for (const auto& [host, start] :
       {std::pair("lo", "127.0.0.1:"), std::pair(" 127.0.0.7 ", "127.0.0.7:")}) {
    const Node node({{"worker_host", host}});
    CHECK(ok(node.worker.connect(ok(node.worker.address()))).peer_address().starts_with(start));
  }
  check_mentions(
      fails(Context::create(Config().set("worker_host", "0.0.0.0")), Errc::invalid_argument),
      "peers can dial");
}

TEST_CASE("an endpoint says which link and mover it has and why not the others") {
  EndpointInfo info = connection_between({}, {{"cross_memory_attach", "off"}});
  CHECK((info.transport == "shm" && info.mover == "chunks over the link"));
  CHECK(reason_against(info, "tcp") == "shm is preferred");
  check_mentions(reason_against(info, "cross-memory attach"), "off at the peer");
  info = connection_between({}, {});
  CHECK((info.mover == "cross-memory attach" && info.passed_over.size() == 2));
  check_mentions(to_string(connection_between({}, {{"transports", "tcp"}})),
                 "not shm: the peer does not offer it");
  check_mentions(reason_against(connection_between({{"transports", "tcp"}}, {}), "shm"),
                 "transports option");
}

TEST_CASE("a request can be accepted after its listener has closed") {
  std::promise<ConnectionRequest> held;
  const Node server;
  const Node client;
  Listener listener = ok(server.worker.listen(
      "127.0.0.1:0", [&held](ConnectionRequest request) { held.set_value(std::move(request)); }));
  auto connecting = client.worker.connect(listener.address());
  ConnectionRequest request = held.get_future().get();
  ok(std::move(listener).close());
  const Endpoint accepted = ok(std::move(request).accept());
  CHECK(ok(connecting.wait()).transport() == accepted.transport());
}

}  // namespace ferry::testing
