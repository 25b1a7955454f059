#include <unistd.h>

#include <future>

#include "tests/faults/relay.hpp"
#include "tests/support/pair.hpp"

namespace ferry::testing {
namespace {

const Options impatient{{"heartbeat_timeout", "500ms"}, {"log_level", "off"}};

/// Three of those timeouts.
constexpr auto long_silence = 1500ms;

/// Keeps a worker inside user code for as long as this lives.
class BusyWorker {
 public:
  explicit BusyWorker(const Worker& worker) {
    worker.post([started = started_, released = release_.get_future().share()] {
      started->set_value();
      released.wait();
    });
    started_->get_future().wait();
  }

 private:
  std::shared_ptr<std::promise<void>> started_ = std::make_shared<std::promise<void>>();
  std::promise<void> release_;
};

std::string each_socket_family() {
  std::string address;
  SUBCASE("over IP") { address = "127.0.0.1:0"; }
  SUBCASE("over a Unix socket") { address = "unix:@ferry liveness " + std::to_string(::getpid()); }
  return address;
}

Options each_socket_link() {
  Options options = impatient;
  options.emplace_back("transports", "tcp");
  SUBCASE("in the clear") {}
  SUBCASE("encrypted") {
    options.insert(options.end(), {{"secret", "known to the tests"}, {"encrypt", "on"}});
  }
  return options;
}

struct Connected {
  Connected(const Options& dialler, const Options& acceptor, const std::string& address)
      : client(dialler), server(acceptor), listener(ok(server.worker.listen(address))) {}

  Node client;
  Node server;
  Listener listener;
  Endpoint near = ok(client.worker.connect(listener.address()));
  Endpoint far = ok(listener.accept());
};

}  // namespace

TEST_CASE("an idle connection that is dropped on the way ends, and no other to the same peer") {
  const Options options = each_link(impatient);
  const Node client(options);
  const Node server(options);
  const Listener listener = ok(server.worker.listen("127.0.0.1:0"));
  for (const auto& [up, down] : {std::pair(true, true), {true, false}, {false, true}}) {
    Relay relay(listener.address());
    const Endpoint near = ok(client.worker.connect(relay.address()));
    const Endpoint far = ok(listener.accept());
    const Endpoint spared = ok(client.worker.connect(relay.address()));
    const Endpoint far_spared = ok(listener.accept());
    ok(near.flush());
    relay.drop_first(up, down);
    fails(near.recv(1).timeout(8s), Errc::peer_lost);
    fails(far.recv(1).timeout(8s), Errc::peer_lost);
    ok(spared.flush());
    CHECK(relay.connections() == 2);
  }
}

TEST_CASE("the side with the longer heartbeat timeout beats fast enough for the other") {
  const Options link = each_link();
  Options quick = link;
  Options slow = link;
  quick.emplace_back("heartbeat_timeout", "500ms");
  slow.emplace_back("heartbeat_timeout", "1h");
  const Connected one(quick, slow, "127.0.0.1:0");
  const Connected other(slow, quick, "127.0.0.1:0");
  fails(one.near.recv(1).timeout(long_silence), Errc::timed_out);
  ok(other.near.flush());
}

TEST_CASE("a connection whose socket is full outlasts a busy worker at either end") {
  static constexpr std::size_t size = 24 * mib;
  const Options options = each_socket_link();
  for (const std::string& address :
       {std::string("127.0.0.1:0"), "unix:@ferry full " + std::to_string(::getpid())}) {
    const Connected ends(options, options, address);
    const Region region = ends.server.worker.expose(ok(Buffer::allocate(size)));
    const RemoteRegion remote = ok(ends.near.open(ok(region.grant(Rights::read_write))));
    std::optional<BusyWorker> receiver(std::in_place, ends.server.worker);
    // A put needs no credit, so it fills the socket and stops in the middle of a frame.
    auto putting = remote.put(0, pattern(size));
    fails(ends.near.recv(1).timeout(long_silence), Errc::timed_out);
    {
      const BusyWorker sender(ends.client.worker);
      receiver.reset();
      fails(ends.far.recv(1).timeout(long_silence), Errc::timed_out);
    }
    ok(std::move(putting));
    const Buffer written = ok(remote.get(0, size));
    CHECK(has_pattern(written.bytes(), size));
  }
}

TEST_CASE("a connection outlasts a receiver that has switched receiving off with its socket full") {
  const std::string address = each_socket_family();
  Options options = impatient;
  options.emplace_back("transports", "tcp");
  const Connected ends(options, options, address);
  const Region region = ends.server.worker.expose(ok(Buffer::allocate(24 * mib)));
  const RemoteRegion remote = ok(ends.near.open(ok(region.grant(Rights::read_write))));
  ok(ends.server.worker.set_transport_enabled("tcp", Direction::receive, false));
  auto putting = remote.put(0, pattern(24 * mib));
  fails(ends.far.recv(1).timeout(long_silence), Errc::timed_out);
  ok(ends.server.worker.set_transport_enabled("tcp", Direction::receive, true));
  ok(std::move(putting));
  ok(ends.near.flush());
}

TEST_CASE("beats that a busy worker has not read leave room for messages on a Unix socket") {
  const Options patient{{"transports", "tcp"}};
  const Options hasty{{"transports", "tcp"}, {"heartbeat_timeout", "50ms"}};
  const Connected ends(patient, hasty, "unix:@ferry beats " + std::to_string(::getpid()));
  const BusyWorker busy(ends.server.worker);
  // Long enough for 350 beats, which the socket could not hold.
  fails(ends.near.recv(1).timeout(3500ms), Errc::timed_out);
  for (int count = 0; count < 3; ++count) ok(ends.near.send_copy(1, "room").timeout(5s));
}

TEST_CASE("a dialler has until the connect timeout to send its first beat") {
  const Node node(
      {{"heartbeat_timeout", "100ms"}, {"connect_timeout", "2s"}, {"log_level", "off"}});
  const Listener listener = ok(node.worker.listen("127.0.0.1:0"));
  std::string handshake = plain_handshake();
  // The newest version, the hello's size, and its fields of version 2 in place of "ready".
  handshake[10] = 2;
  handshake[13] += 5;
  handshake.replace(handshake.size() - 4, 2, std::string("\1\0\2\0\1", 5));
  const auto dialler = RawSocket::connect(listener.address());
  dialler.write(handshake);
  const Endpoint accepted = ok(listener.accept());
  fails(accepted.recv(1).timeout(500ms), Errc::timed_out);
  fails(accepted.recv(1).timeout(20s), Errc::peer_lost);
}

}  // namespace ferry::testing
