#include <sys/resource.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <iostream>

#include "tests/faults/relay.hpp"
#include "tests/support/pair.hpp"

namespace ferry::testing {
namespace {

constexpr const char* password = "correct horse battery staple";

Options guarded_by(const std::string& secret, const Options& more = {}) {
  Options options{{"secret", secret}, {"log_level", "off"}};
  options.insert(options.end(), more.begin(), more.end());
  return options;
}

Result<EndpointInfo> try_between(const Options& dialler, const Options& acceptor) {
  const Node client(dialler);
  const Node server(acceptor);
  const Listener listener = ok(server.worker.listen("127.0.0.1:0"));
  FERRY_TRY(const Endpoint peer, client.worker.connect(listener.address()).wait());
  return peer.describe().wait();
}

/// A connection over TCP that a relay can see.
struct Watched {
  Watched(const Options& dialler, const Options& acceptor) : client(dialler), server(acceptor) {}
  Node client;
  Node server;
  Listener listener = ok(server.worker.listen("127.0.0.1:0"));
  Relay relay{listener.address()};
  Endpoint near = ok(client.worker.connect(relay.address(), "a private greeting"));
  Endpoint far = ok(listener.accept());
};

const Options sealed = guarded_by(password, {{"transports", "tcp"}, {"encrypt", "ON"}});
const Options unsealed = guarded_by(password, {{"transports", "tcp"}});

}  // namespace

TEST_CASE("peers with one secret get every link at every kind of address") {
  for (const char* link : {"shm", "tcp"}) {
    const Node node(guarded_by(password, {{"transports", link}, {"encrypt", "on"}}));
    for (const std::string& address :
         {std::string("127.0.0.1:0"), "unix:@ferry secret " + std::to_string(::getpid())}) {
      const Loopback ends(node.worker, address);
      const EndpointInfo info = ok(ends.client.describe());
      CHECK((info.transport == link && info.authenticated &&
             info.encrypted == (info.transport == "tcp")));
      ok(ends.client.send(1, pattern(mib)));
      CHECK(has_pattern(ok(ends.server.recv(1)), mib));
    }
  }
}

TEST_CASE("a wrong or missing secret is unauthorized whichever side has it") {
  const Options none{{"log_level", "off"}};
  check_mentions(fails(try_between(guarded_by("one"), guarded_by("One")), Errc::unauthorized),
                 "do not have the same secret");
  check_mentions(fails(try_between(none, guarded_by("one")), Errc::unauthorized),
                 "this side has none: set secret");
  check_mentions(fails(try_between(guarded_by("one"), none), Errc::unauthorized),
                 "the other side has none");
  const Node owner(guarded_by("one"));
  const Node stranger(guarded_by("two"));
  fails(stranger.worker.connect(ok(owner.worker.address())), Errc::unauthorized);
}

TEST_CASE("a secret comes from a file or a variable and its line end is no part of it") {
  const std::string path =
      std::filesystem::temp_directory_path() / ("ferry secret " + std::to_string(::getpid()));
  const auto refused = [](const Options& options, const char* cause) {
    check_mentions(fails(Context::create(config_with(options)), Errc::invalid_argument), cause);
  };
  refused({{"secret_file", path}}, "No such file");
  for (const char* end : {"", "\n", "\r\n"}) {
    std::ofstream(path) << password << end;
    ok(try_between({{"secret_file", path}}, guarded_by(password)));
    ok(try_between(guarded_by(std::string(password) + end), guarded_by(password)));
  }
  refused({{"secret_file", path}, {"secret", "too"}}, "both set");
  std::ofstream(path) << '\n';
  refused({{"secret_file", path}}, "empty");
  refused({{"secret_file", "/dev/zero"}}, "at most 4096");
  refused({{"encrypt", "on"}}, "needs a secret");
  std::filesystem::remove(path);
}

TEST_CASE("a secret that differs by what an editor hides gets an error that names it") {
  const std::string path =
      std::filesystem::temp_directory_path() / ("ferry hidden " + std::to_string(::getpid()));
  const Options from_file{{"secret_file", path}, {"log_level", "off"}};
  const std::string text = password;
  for (const auto& [saved, cause] :
       {std::pair("\xef\xbb\xbf" + text + "\r\n", "UTF-8 byte-order mark"),
        {"\xff\xfe" + text, "UTF-16 byte-order mark"},
        {text + " \n", "has a trailing space"},
        {"\n" + text, "an empty line"}}) {
    std::ofstream(path) << saved;
    check_mentions(fails(try_between(from_file, guarded_by(password)), Errc::unauthorized), cause);
    check_mentions(fails(try_between(guarded_by(password), from_file), Errc::unauthorized),
                   "the other side's may have a byte-order mark or a trailing space");
    ok(try_between(from_file, from_file));
  }
  std::filesystem::remove(path);
}

TEST_CASE("a secret that is short or has a hidden part is warned of") {
  const auto log_with = [](const std::string& secret) {
    const Routine start = [](const auto&) { const Node node; };
    return output_of(command_for(start), {"FERRY_SECRET=" + secret});
  };
  check_mentions(log_with("fifteen letters"), "shorter than 16 bytes");
  check_mentions(log_with(std::string(password) + " "), "trailing space");
  CHECK(log_with(password) == "");
}

TEST_CASE("a downgrade to version 1 on the way is detected") {
  const Node client(unsealed);
  const Node server(unsealed);
  const Listener listener = ok(server.worker.listen("127.0.0.1:0"));
  Relay relay(listener.address());
  relay.downgrade = true;
  fails(client.worker.connect(relay.address()), Errc::refused);
  fails(listener.accept().timeout(0s), Errc::timed_out);
  relay.downgrade = false;
  ok(client.worker.connect(relay.address()));
}

TEST_CASE("a burst of connects with a secret succeeds beside silent strangers") {
  const Routine burst = [](const auto&) {
    const rlimit limit{4000, 4000};
    if (::setrlimit(RLIMIT_NOFILE, &limit) != 0) return skip("too few descriptors are allowed");
    const Options options =
        guarded_by(password, {{"transports", "tcp"}, {"connect_timeout", "60s"}});
    const Node client(options);
    const Node server(options);
    const Listener listener = ok(server.worker.listen("127.0.0.1:0"));
    // Each says that it has a secret, starts a TLS hello, and says no more.
    struct Stranger {
      explicit Stranger(const std::string& address) : socket(RawSocket::connect(address)) {
        socket.write({"FERRY\x1a\r\n\1\0\1\0\1\26\3\1\1\0\1\0\0\xfc", 22});
      }
      RawSocket socket;
    };
    std::list<Stranger> strangers;
    while (strangers.size() < 200) strangers.emplace_back(listener.address());
    std::vector<Future<Endpoint>> connecting(1500);
    for (auto& each : connecting) each = client.worker.connect(listener.address()).timeout(50s);
    for (auto& each : ok(when_all(std::move(connecting)))) ok(each.wait());
  };
  const Outcome outcome = run(command_for(burst));
  CHECK_MESSAGE(outcome.status == 0, outcome.output);
}

TEST_CASE("the key exchange is X25519, and the keys are updated as records pass") {
  Watched watched(sealed, sealed);
  // The key share: its group, and its size of 32 bytes.
  CHECK(watched.relay.has_seen({"\0\x33\0\x26\0\x24\0\x1d\0\x20", 10}));
  const auto before = watched.relay.from_first_dialler().size();
  // The sleep ends the turn, so that each message is a record of its own.
  const auto send_records = [&watched]() -> Task<Result<void>> {
    for (int count = 0; count < 66'000; ++count) {
      FERRY_CO_TRY(co_await watched.near.send_value(1, count));
      FERRY_CO_TRY(co_await watched.client.worker.sleep(0s));
    }
    co_return co_await watched.near.flush();
  };
  ok(watched.client.worker.block_on(send_records));
  for (int count = 0; count < 66'000; ++count) REQUIRE(ok(watched.far.recv_value<int>(1)) == count);
  // A KeyUpdate is a record of 22 bytes, where the smallest with a frame has 33.
  const std::string sent = watched.relay.from_first_dialler();
  CHECK(sent.find(std::string_view{"\x17\3\3\0\x16", 5}, before) != std::string::npos);
}

TEST_CASE("the secret reaches no log and no description") {
  const Routine talk = [](const auto&) {
    const Node node;
    const Loopback ends(node.worker);
    CHECK(ok(ends.client.describe()).authenticated);
    const Node other({{"secret", std::string(password) + "r"}});
    fails(other.worker.connect(ends.listener.address()), Errc::unauthorized);
    std::cout << to_string(node.context.describe()) << to_string(ok(node.worker.describe()));
  };
  const Outcome outcome =
      run(command_for(talk), {std::string("FERRY_SECRET=") + password, "FERRY_LOG_LEVEL=debug"});
  CHECK(outcome.status == 0);
  check_mentions(outcome.output, "option secret is set");
  CHECK(outcome.output.find("horse") == std::string::npos);
}

TEST_CASE("the secret never crosses the wire and a recorded connection is useless") {
  Watched watched(unsealed, unsealed);
  ok(watched.near.send_copy(1, "in the clear"));
  ok(watched.far.recv(1));
  CHECK(watched.relay.has_seen("in the clear"));
  CHECK_FALSE(watched.relay.has_seen("horse"));
  CHECK_FALSE(watched.relay.has_seen("private"));

  const auto replay = RawSocket::connect(watched.listener.address());
  replay.write(watched.relay.from_first_dialler());
  CHECK(replay.read_to_end().starts_with("FERRY"));
  fails(watched.listener.accept().timeout(0s), Errc::timed_out);
}

TEST_CASE("a listener with a secret takes nothing from a dialler that skips the proof") {
  const Node node(guarded_by(password));
  const Listener listener = ok(node.worker.listen("127.0.0.1:0"));
  std::string claims_a_secret = plain_handshake();
  claims_a_secret[12] = 1;
  // This one starts a TLS hello of 128 KiB, and waits.
  const std::string boasts = claims_a_secret.substr(0, 13) + std::string("\26\3\1\0\4\1\2\0\0", 9);
  for (const std::string& bytes : {plain_handshake(), claims_a_secret, boasts}) {
    const auto stranger = RawSocket::connect(listener.address());
    stranger.write(bytes);
    CHECK(stranger.read_to_end().size() == 13);
  }
  fails(listener.accept().timeout(0s), Errc::timed_out);
}

TEST_CASE("either side can ask for encryption and then nothing is readable or changeable") {
  for (const bool dialler_asks : {true, false}) {
    Watched watched(dialler_asks ? sealed : unsealed, dialler_asks ? unsealed : sealed);
    std::string large;
    while (large.size() < mib) large += "for your eyes only";
    ok(watched.near.send_copy(1, "for your eyes only"));
    ok(watched.far.send_copy(1, large));
    CHECK(text_of(ok(watched.far.recv(1))) == "for your eyes only");
    CHECK((text_of(ok(watched.near.recv(1))) == large));
    CHECK_FALSE(watched.relay.has_seen("your eyes"));

    ok(watched.near.flush());
    watched.relay.tamper = true;
    // If one of Ferry's own frames is changed first, the connection ends before this send.
    const auto sent = watched.near.send_copy(1, "pay 100").wait();
    CHECK((sent || sent == Errc::peer_lost));
    check_mentions(fails(watched.far.recv(1), Errc::protocol_error), "changed on the way");
  }
}

TEST_CASE("encryption refuses a link that would bypass it") {
  const Node node(guarded_by(password, {{"encrypt", "on"}}));
  const std::string reason = node.context.transports().at(1).unusable.value_or("");
  if (reason.find("without rdma-core") != std::string::npos) return skip(reason);
  check_mentions(reason, "bypass TLS");
  const Options only_verbs = guarded_by(password, {{"encrypt", "on"}, {"transports", "verbs"}});
  check_mentions(fails(Context::create(config_with(only_verbs)), Errc::unsupported), "bypass TLS");
}

TEST_CASE("listening beyond loopback needs a secret or the option that waives it") {
  const Routine listen_everywhere = [](const auto&) {
    const Node open({{"worker_host", "10.9.0.1"}});
    for (const char* address : {"0.0.0.0:0", "*:0", "[::]:0", "10.9.0.1:0"})
      check_mentions(fails(open.worker.listen(address), Errc::unauthorized),
                     "allow_unauthenticated");
    check_mentions(fails(open.worker.address(), Errc::unauthorized), "set secret");
    check_mentions(fails(Group::join(open.worker), Errc::unauthorized), "set secret");
    ok(open.worker.listen("127.1.2.3:0"));
    for (const Options& options :
         {guarded_by(password), Options{{"allow_unauthenticated", "yes"}}}) {
      const Node node(options);
      ok(node.worker.listen("0.0.0.0:0"));
      CHECK(ok(Group::join(node.worker)).size() == 1);
    }
  };
  // In a network of its own, so that nothing listens on this machine's.
  std::vector<std::string> command{
      "unshare",
      "--user",
      "--map-root-user",
      "--net",
      "sh",
      "-ec",
      R"(ip link set lo up; ip address add 10.9.0.1/32 dev lo; exec "$@")",
      "sh"};
  const std::vector<std::string> variables{"PATH=/usr/sbin:/usr/bin:/sbin:/bin", "RANK=0",
                                           "WORLD_SIZE=1", "MASTER_ADDR=10.9.0.1",
                                           "MASTER_PORT=5000"};
  if (const Outcome probe = run(command, variables); probe.status != 0)
    return skip("it needs user namespaces: " + probe.output);
  std::ranges::move(command_for(listen_everywhere), std::back_inserter(command));
  const Outcome outcome = run(command, variables);
  CHECK_MESSAGE(outcome.status == 0, outcome.output);
}

}  // namespace ferry::testing
