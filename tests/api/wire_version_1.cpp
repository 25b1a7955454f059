#include "tests/support/wire_version_1.hpp"

#include <algorithm>
#include <cstring>

#include "tests/support/pair.hpp"
#include "tests/support/raw_socket.hpp"

namespace ferry::testing {
namespace {

namespace v1 = version_1;

/// An endpoint whose peer is the recorded bytes.
struct Playback {
  Playback() {
    play({v1::handshake});
    CHECK(socket.read(10) == v1::bytes_in(v1::handshake).substr(0, 10));
    const std::string rest = socket.read(5);
    // The hello, and then the acceptance and the link, which are empty.
    CHECK(socket.read(static_cast<unsigned char>(rest[3]) + 4U).ends_with(std::string(4, '\0')));
    peer.emplace(ok(listener.accept()));
  }

  void play(std::initializer_list<std::string_view> recordings) const {
    for (const std::string_view digits : recordings) socket.write(v1::bytes_in(digits));
  }

  /// Reads up to the next frame of the same kind as the recording, and returns that.
  [[nodiscard]] std::string next_like(std::string_view digits) const {
    while (true) {
      std::string frame = socket.read(16);
      REQUIRE(frame.size() == 16);
      std::uint32_t size = 0;
      std::memcpy(&size, frame.data(), 3);
      if (size > 0) frame += socket.read(size);
      if (frame[3] == v1::bytes_in(digits)[3]) return frame;
    }
  }

  void expect(std::string_view digits) const { CHECK(next_like(digits) == v1::bytes_in(digits)); }
  void expect(std::string_view digits, std::string_view body) const {
    CHECK(next_like(digits).substr(16) == body);
  }

  // NOLINTNEXTLINE(bugprone-unchecked-optional-access): the constructor sets it.
  const Endpoint* operator->() const { return &*peer; }

  Node node{{"log_level", "off"}, {"close_timeout", "100ms"}};
  Listener listener = ok(node.worker.listen("127.0.0.1:0"));
  RawSocket socket = RawSocket::connect(listener.address());
  std::optional<Endpoint> peer;
};

}  // namespace

TEST_CASE("version 1's proof of a secret is accepted for that secret alone") {
  const auto answer_with = [](const std::string& secret) {
    const Node node({{"log_level", "off"}, {"secret", secret}});
    const Listener listener = ok(node.worker.listen("127.0.0.1:0"));
    const RawSocket socket = RawSocket::connect(listener.address());
    socket.write(v1::bytes_in(v1::secret_opening));
    return socket.read(14).back();
  };
  constexpr char tls_alert = 21;
  constexpr char tls_handshake = 22;
  CHECK(answer_with("version one") == tls_handshake);
  CHECK(answer_with("version two") == tls_alert);
}

TEST_CASE("version 1's whole messages are read") {
  const Playback old;
  old.node.worker.on_am(5, [](ActiveMessage call) {
    CHECK(call.header.text() == "head");
    return std::move(call.data);
  });
  old.play({v1::eager_number, v1::eager_name, v1::eager_active, v1::eager_active_name,
            v1::eager_stream, v1::tensor, v1::two_frames, v1::credit, v1::call});
  CHECK(text_of(ok(old->recv(Tag(7).in(Channel(3U))))) == "seven");
  CHECK(text_of(ok(old->recv("name"))) == "named");
  CHECK(text_of(ok(old->am_recv(9)).data) == "active");
  CHECK(text_of(ok(old->am_recv("name")).data) == "active");
  CHECK(text_of(ok(old->stream().read_some())) == "bytes");
  CHECK(ok(old->stream().read_some()).empty());
  CHECK(ok(old->recv_tensor(2, ElementType::uint8)).shape() == Shape{3});
  CHECK(text_of(ok(old->recv_frames(3)).frames.at(1)) == "bc");
  old.expect(v1::reply);
  auto calling = old->call(5, Bytes::copy_of("ask"), {.header = "head"});
  old.expect(v1::call);
  old.play({v1::reply, v1::abort});
  CHECK(text_of(ok(std::move(calling))) == "ask");
  check_mentions(fails(old->recv(1), Errc::peer_lost), "aborted");
}

TEST_CASE("version 1 gets no method's call and no notice of a cancel") {
  const Playback old;
  fails(old->call(Method<int, int>("typed"), 1), Errc::unsupported);
  auto both = old->call(Method<StreamOf<int>, StreamOf<int>>("typed"));
  fails(both.requests.write(1), Errc::unsupported);
  fails(both.replies.next(), Errc::unsupported);
  auto calling = old->call(5, Bytes::copy_of("ask"), {.header = "head"});
  old.expect(v1::call);
  calling.cancel();
  fails(std::move(calling), Errc::cancelled);
  ok(old->send_copy(Tag(7).in(Channel(3U)), "seven"));
  const std::string next = v1::bytes_in(v1::eager_number);
  CHECK(old.socket.read(next.size()) == next);
}

TEST_CASE("version 1's announced messages are read") {
  const Playback old;
  auto receiving = old->recv(1);
  old.play({v1::announce});
  old.expect(v1::fetch);
  old.play({v1::chunk, v1::announce, v1::revoke, v1::flush});
  CHECK(text_of(ok(std::move(receiving))) == "four");
  old.expect(v1::ack);
  old.play({v1::close});
  old.expect(v1::close);
  fails(old->recv(1), Errc::peer_closed);
}

TEST_CASE("version 1's answers to announcements are read") {
  const Playback old;
  auto fetched = old->send_sync(1, Buffer::copy_of("four"));
  auto declined = old->send_sync(1, Buffer::copy_of("four"));
  auto flushing = old->flush();
  old.expect(v1::announce);
  old.expect(v1::flush);
  old.play({v1::fetch, v1::decline});
  old.expect(v1::chunk);
  old.play({v1::ack});
  ok(std::move(fetched));
  check_mentions(fails(std::move(declined), Errc::refused), "rejected a message: no");
  ok(std::move(flushing));
}

TEST_CASE("version 1's remote accesses are served") {
  const Playback old;
  const Region region = old.node.worker.expose(ok(Buffer::allocate(16)));
  const RegionKey key = ok(region.grant(Rights::read_write));
  std::string opening = v1::bytes_in(v1::open);
  std::memcpy(&opening[16], &key.bytes()[4], 16);
  old.socket.write(opening);
  CHECK(old.next_like(v1::terms).size() == v1::bytes_in(v1::terms).size());
  old.play({v1::put, v1::get});
  old.expect(v1::got);
  old.play({v1::atomic, v1::nudge});
  CHECK(ok(region.wait_until(0, 5)) == 5);
  auto revoking = region.revoke(key);
  old.expect(v1::revoked);
  old.play({v1::forget, v1::eager_name});
  ok(old->recv("name"));
}

TEST_CASE("version 1 sees a list of ranges as one, and is denied a word that straddles two") {
  const Playback old;
  const Region region = old.node.worker.expose(Buffer::adopt(std::string(32, '.')));
  const RegionKey key = ok(region.grant(Rights::read_write, {{24, 4}, {12, 7}, {1, 5}}));
  std::string opening = v1::bytes_in(v1::open);
  std::memcpy(&opening[16], &key.bytes()[4], 16);
  old.socket.write(opening);
  // Up to the offset in the region, which is of no use to a peer that is served.
  CHECK(old.next_like(v1::terms).substr(0, 32) == v1::bytes_in(v1::terms).substr(0, 32));
  old.play({v1::atomic});
  check_mentions(old.next_like(v1::denied), "straddles");
  old.play({v1::put, v1::get});
  old.expect(v1::got, "eig");
  old.expect(v1::got, "ht by");
  std::array<char, 32> memory{};
  ok(region.read(0, std::as_writable_bytes(std::span(memory))));
  CHECK(std::string(memory.data(), 32) == ".ht by..........eig.............");
}

TEST_CASE("version 1's key opens a region and its answers are read") {
  const Playback old;
  auto opening = old->open(ok(RegionKey::from_bytes(v1::bytes_in(v1::region_key))));
  CHECK(old.next_like(v1::open).substr(0, 32) == v1::bytes_in(v1::open).substr(0, 32));
  const auto done_with = [](char accesses) {
    return v1::bytes_in(v1::done).replace(8, 1, 1, accesses);
  };
  old.socket.write(v1::bytes_in(v1::terms) + done_with(1));
  const RemoteRegion remote = ok(std::move(opening));
  CHECK(remote.size() == 16);
  auto putting = remote.put_copy(8, "eight by");
  auto getting = remote.get(8, 8);
  auto adding = remote.atomic<std::uint64_t>(0, AtomicOp::add, 5);
  for (const std::string_view frame : {v1::put, v1::get, v1::atomic}) old.expect(frame);
  old.socket.write(done_with(2));
  old.play({v1::got, v1::done, v1::denied});
  old.socket.write(done_with(4) + v1::bytes_in(v1::revoked));
  ok(std::move(putting));
  CHECK(text_of(ok(std::move(getting))) == "eight by");
  fails(std::move(adding), Errc::unauthorized);
  old.expect(v1::forget);
}

TEST_CASE("version 1's worker address is read") {
  const WorkerAddress address = ok(WorkerAddress::from_bytes(v1::worker_address));
  CHECK(address.text() == v1::worker_address);
}

}  // namespace ferry::testing
