#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <fstream>

#include "tests/support/own_loopback.hpp"
#include "tests/support/pair.hpp"
#include "tests/support/raw_socket.hpp"

namespace ferry::testing {
namespace {

void check_talks(const Endpoint& from, const Endpoint& to) {
  for (const std::size_t size : {std::size_t{8}, mib}) {
    auto sending = from.send(1, pattern(size));
    CHECK(has_pattern(ok(to.recv(1)), size));
    ok(sending.wait());
  }
}

std::string socket_path() {
  return std::filesystem::temp_directory_path() / ("ferry test " + std::to_string(::getpid()));
}

}  // namespace

TEST_CASE("every kind of address works with every link") {
  const Options options = each_link();
  const Node node(options);
  for (const std::string& address :
       {std::string("127.0.0.1:0"), std::string(" localhost : 0\r\n"),
        std::string("TCP://127.0.0.1:0"), "unix:" + socket_path(), "unix:@" + socket_path()}) {
    CAPTURE(address);
    const Loopback ends(node.worker, address);
    CHECK(ends.client.transport() == options.front().second);
    CHECK(ends.client.peer_address() == ends.listener.address());
    check_talks(ends.client, ends.server);
    check_talks(ends.server, ends.client);
  }
}

TEST_CASE("IPv6 works with every link") {
  const Node node(each_link());
  if (!std::filesystem::exists("/proc/net/if_inet6") ||
      std::ifstream("/proc/net/if_inet6").peek() == EOF) {
    return skip("this machine has no IPv6");
  }
  const Loopback ends(node.worker, "[::1]:0");
  CHECK(ends.listener.address().starts_with("[::1]:"));
  check_talks(ends.client, ends.server);
}

TEST_CASE("the best link that both sides allow is chosen") {
  const Node any;
  const Node tcp({{"transports", "tcp"}});
  const Node shm({{"transports", "shm"}, {"log_level", "error"}});
  const auto link_between = [](const Node& dialler, const Node& acceptor) {
    const Listener listener = ok(acceptor.worker.listen("127.0.0.1:0"));
    return dialler.worker.connect(listener.address()).wait().map([](const Endpoint& peer) {
      return peer.transport();
    });
  };
  CHECK(ok(link_between(any, any)) == "shm");
  CHECK(ok(link_between(any, tcp)) == "tcp");
  CHECK(ok(link_between(tcp, any)) == "tcp");
  check_mentions(fails(link_between(tcp, shm), Errc::unsupported), "no transport in common");
}

TEST_CASE("two workers of one context connect like any others") {
  const Node node(each_link());
  for (const Worker& other : {ok(node.context.spawn_worker()), ok(node.context.local_worker())}) {
    const Listener listener = ok(other.listen("127.0.0.1:0"));
    const Endpoint client = ok(node.worker.connect(listener.address()));
    const Endpoint server = ok(listener.accept());
    CHECK(server.worker() == other);
    check_talks(client, server);
    check_talks(server, client);
  }
}

TEST_CASE("a bad address is an error that says what is wrong") {
  const Node node;
  const std::vector<std::pair<std::string, std::string>> cases{
      {"", "expected host:port"},
      {"127.0.0.1", "expected host:port"},
      {"[::1]", "expected host:port"},
      {"::1:80", "brackets"},
      {":80", "host is missing"},
      {"127.0.0.1:65536", "port"},
      {"127.0.0.1:http", "port"},
      {"unix:", "Unix path"},
      {"unix:/" + std::string(200, 'a'), "107"},
      {"http://127.0.0.1:80", "expected"},
      {"a\nb", "a\\x0ab"}};
  for (const auto& [address, complaint] : cases) {
    check_mentions(fails(node.worker.listen(address), Errc::invalid_argument), complaint);
    check_mentions(fails(node.worker.connect(address), Errc::invalid_argument), complaint);
  }
}

TEST_CASE("an address in use and one with no listener are clear errors") {
  const Node node;
  Listener listener = ok(node.worker.listen(own_loopback()));
  const std::string address = listener.address();
  CHECK(fails(node.worker.listen(address), Errc::system).error_code() == std::errc::address_in_use);
  ok(std::move(listener).close());
  check_mentions(fails(node.worker.connect(address), Errc::refused), address);
  fails(node.worker.connect("unix:" + socket_path()), Errc::refused);
  CHECK(ok(node.worker.listen(address)).address() == address);
}

TEST_CASE("a Unix listener replaces only a dead socket file and removes its own") {
  const Node node;
  const std::string path = socket_path();
  std::ofstream(path) << "a user's file";
  fails(node.worker.listen("unix:" + path), Errc::system);
  REQUIRE(std::filesystem::remove(path));

  const Routine die_listening = [](const std::vector<std::string>& arguments) {
    const Node dying;
    const Listener listener = ok(dying.worker.listen(arguments[0]));
    ::_exit(0);
  };
  REQUIRE(run(command_for(die_listening, {"unix:" + path})).status == 0);
  REQUIRE(std::filesystem::exists(path));
  Listener listener = ok(node.worker.listen("unix:" + path));
  fails(node.worker.listen("unix:" + path), Errc::system);
  ok(std::move(listener).close());
  CHECK_FALSE(std::filesystem::exists(path));
}

TEST_CASE("endpoints outlive their listener") {
  const Node node;
  Loopback ends(node.worker);
  const Listener clone = ends.listener.clone();
  auto accepting = clone.accept();
  CHECK(clone.is_open());
  ok(std::move(ends.listener).close());
  CHECK_FALSE(clone.is_open());
  fails(accepting.wait(), Errc::closed);
  check_talks(ends.client, ends.server);
}

TEST_CASE("a dropped accept leaves its connection for the next") {
  const Node node;
  const Listener listener = ok(node.worker.listen("127.0.0.1:0"));
  fails(listener.accept().timeout(1ms), Errc::timed_out);
  auto accepting = listener.accept();
  const Endpoint client = ok(node.worker.connect(listener.address()));
  ok(when_all(std::move(accepting)));
  check_talks(client, ok(listener.accept()));
}

TEST_CASE("a handler gets each connection and its exception harms no other") {
  const Node node({{"log_level", "error"}});
  auto greet = [greeting = std::string(50, 'h'), count = 0](Endpoint peer) mutable -> Task<void> {
    if (++count == 1) throw std::runtime_error("boom");
    static_cast<void>(co_await peer.recv(1));
    static_cast<void>(co_await peer.send_copy(1, greeting));
  };
  Listener listener = ok(node.worker.listen("127.0.0.1:0", std::move(greet)));
  fails(listener.accept(), Errc::invalid_argument);
  const Endpoint unlucky = ok(node.worker.connect(listener.address()));
  fails(unlucky.recv(1), Errc::peer_closed);
  const Endpoint peer = ok(node.worker.connect(listener.address()));
  ok(std::move(listener).close());
  ok(peer.send_copy(1, ""));
  CHECK(text_of(ok(peer.recv(1))) == std::string(50, 'h'));
}

TEST_CASE("strangers are closed alone and the log says why") {
  const Routine serve_strangers = [](const auto&) {
    const Node node({{"connect_timeout", "1s"}});
    const Loopback ends(node.worker);
    const auto visit = [&ends](std::string_view bytes) {
      const auto stranger = RawSocket::connect(ends.listener.address());
      stranger.write(bytes);
      return stranger.read_to_end();
    };
    visit("GET /\x1b[2J HTTP/1.1\r\n\r\n");
    CHECK(visit({"FERRY\x1a\r\n\7\0\11\0", 12}).starts_with({"FERRY\x1a\r\n\1\0\2\0", 12}));
    visit({"FERRY\x1a\r\n\1\0\1\0\0\1\0!", 16});
    visit("FERRY");
    static_cast<void>(RawSocket::connect(ends.listener.address()));
    check_talks(ends.client, ends.server);
    const Endpoint later = ok(node.worker.connect(ends.listener.address()));
    check_talks(later, ok(ends.listener.accept()));
  };
  const Outcome outcome = run(command_for(serve_strangers));
  CHECK(outcome.status == 0);
  for (const char* reason : {"not Ferry: its first bytes are \"GET /\\x1b[2J",
                             "wire versions 7 to 9", "malformed hello", "connect_timeout"}) {
    check_mentions(outcome.output, reason);
  }
  CHECK(std::ranges::count(outcome.output, '\n') == 4);
}

TEST_CASE("dialling something that is not this Ferry gives the reason") {
  const Node node({{"connect_timeout", "1s"}});
  const auto server = RawSocket::listen();
  const auto dial = [&](std::string_view answer, Errc code) {
    auto connecting = node.worker.connect(server.address());
    const auto socket = server.accept();
    socket.write(answer);
    return fails(connecting.wait(), code);
  };
  check_mentions(dial("SSH-2.0-OpenSSH\r\n", Errc::protocol_error), "not Ferry");
  check_mentions(dial({"FERRY\x1a\r\n\3\0\4\0", 12}, Errc::protocol_error), "wire versions 3 to 4");
  check_mentions(dial("", Errc::timed_out), "connect_timeout");
  auto connecting = node.worker.connect(server.address());
  connecting.cancel();
  fails(connecting.wait(), Errc::cancelled);
}

TEST_CASE("garbage after a good handshake ends that endpoint with protocol_error") {
  const Node node({{"log_level", "error"}});
  const Loopback ends(node.worker);
  const auto stranger = RawSocket::connect(ends.listener.address());
  stranger.write(plain_handshake());
  const Endpoint victim = ok(ends.listener.accept());
  stranger.write(std::string(16, '\xff'));
  fails(victim.recv(any_tag), Errc::protocol_error);
  check_talks(ends.client, ends.server);
}

TEST_CASE("a listener can be dropped while handshakes conclude") {
  const Node server({{"log_level", "error"}});
  const Node client({{"log_level", "error"}});
  for (int round = 0; round < 300; ++round) {
    std::vector<Future<Endpoint>> connecting;
    {
      const Listener listener = ok(server.worker.listen(own_loopback()));
      for (int count = 0; count < 4; ++count)
        connecting.push_back(client.worker.connect(listener.address()));
      connecting = ok(when_any(std::move(connecting))).futures;
    }
    for (auto& each : connecting) {
      const auto outcome = each.wait();
      CHECK((outcome || outcome.error().code() == Errc::refused));
    }
  }
}

TEST_CASE("a Unix listener removes no file that is not its own") {
  namespace fs = std::filesystem;
  const Node node;
  const fs::path start = fs::current_path();
  const fs::path folder = socket_path();
  fs::create_directories(folder / "inner");
  fs::current_path(folder);
  Listener relative = ok(node.worker.listen("unix:socket"));
  fs::current_path("inner");
  std::ofstream("socket") << "a user's file";
  ok(std::move(relative).close());
  CHECK(fs::exists("socket"));
  CHECK_FALSE(fs::exists(folder / "socket"));

  Listener replaced = ok(node.worker.listen("unix:shared"));
  fs::remove("shared");
  const Listener replacement = ok(node.worker.listen("unix:shared"));
  ok(std::move(replaced).close());
  CHECK(fs::exists("shared"));
  fs::current_path(start);
  fs::remove_all(folder);
}

TEST_CASE("a dropped listener's address is free for the next call") {
  const Node node({}, true);
  const std::string address = ok(node.worker.listen(own_loopback())).address();
  for (int round = 0; round < 20; ++round)
    CHECK(ok(node.worker.listen(address)).address() == address);
}

TEST_CASE("connects that start together take one descriptor at each end") {
  const Routine routine = [](const auto&) {
    // Both ends of 200 connections fit; a second socket for each would not.
    const rlimit limit{600, 600};
    REQUIRE(::setrlimit(RLIMIT_NOFILE, &limit) == 0);
    const Node server({{"transports", "tcp"}});
    const Node client;
    const Listener listener = ok(server.worker.listen("127.0.0.1:0"));
    std::vector<Future<Endpoint>> connecting(200);
    for (auto& each : connecting) each = client.worker.connect(listener.address());
    for (auto& each : ok(when_all(std::move(connecting)))) ok(each.wait());
  };
  const Outcome outcome = run(command_for(routine));
  CHECK(outcome.output == "");
  CHECK(outcome.status == 0);
}

TEST_CASE("a connect waits while a Unix backlog is full and names its own limit") {
  const Node node;
  const std::string name = socket_path();
  sockaddr_un address{AF_UNIX, {}};
  name.copy(&address.sun_path[1], name.size());
  const auto length = static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + 1 + name.size());
  const int server = ::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
  REQUIRE(::bind(server, reinterpret_cast<const sockaddr*>(&address), length) == 0);
  REQUIRE(::listen(server, 0) == 0);
  for (int count = 0; count < 3; ++count) {
    check_mentions(fails(node.worker.connect("unix:@" + name).timeout(30ms), Errc::timed_out),
                   "\" timed out");
  }
  ::close(server);
}

}  // namespace ferry::testing
