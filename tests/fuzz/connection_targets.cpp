#include <sys/socket.h>
#include <unistd.h>

#include <ferry/actor.hpp>

#include "actors/worker/regions/key.hpp"
#include "core/memory/fields.hpp"
#include "core/os/socket.hpp"
#include "protocol/frames.hpp"
#include "protocol/rma/memory_frames.hpp"
#include "services/remote/codec.hpp"
#include "tests/fuzz/frame_bytes.hpp"
#include "tests/fuzz/targets.hpp"
#include "tests/support/raw_socket.hpp"

namespace ferry::fuzzing {
namespace {

using namespace detail;

/// Stands for the secret of the victim's key, which differs in every run.
constexpr std::string_view key_placeholder = "<the key's name>";

// With no argument, CAF 0.17 would fail an assertion of the standard library.
caf::behavior mirror(caf::event_based_actor* /*self*/, int /*unused*/) {
  return {[](std::int32_t number) { return number; }, [](const Bytes& bytes) { return bytes; },
          [](const std::string& text, const caf::actor& /*other*/) { return text; }};
}

/// A server on this thread, with something for every kind of frame to reach.
class Victim {
 public:
  explicit Victim(Config config)
      : context(Context::create(config.set("log_level", "off").set("max_message_size", "1M"))
                    .expect("start")),
        worker_(context.local_worker().expect("make a worker")),
        region_(worker_.expose(Buffer::allocate(4096).expect("allocate"))),
        listener_(worker_.listen("unix:" + name_, serve).wait().expect("listen")) {
    const RegionKey key = region_.grant(Rights::read_write).wait().expect("grant");
    key_secret_ = pack(secret_of(key).expect("read the key"));
    worker_.on_am(1, [](ActiveMessage message) { return std::move(message.data); });
    worker_.on_am_probe(2, [](ActiveProbe probe) { std::move(probe).reject("no"); });
    actor = spawn(worker_, mirror, 0).expect("spawn");
    publish(context, "mirror", actor).expect("publish");
  }

  /// Connects, sends `bytes` and hangs up. Returns when the server has too.
  void visit(std::string bytes) {
    if (const auto at = bytes.find(key_placeholder); at != std::string::npos)
      bytes.replace(at, key_secret_.size(), key_secret_);
    const Fd socket = SocketAddress::unix_path(name_).and_then(start_connect).expect("connect");
    ::send(socket.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL);
    settle();
    ::shutdown(socket.get(), SHUT_WR);
    std::array<char, 4096> answer{};
    for (ssize_t count = 1; count > 0 || (count < 0 && would_block());) {
      settle();
      count = ::recv(socket.get(), answer.data(), answer.size(), 0);
    }
  }

  Context context;
  caf::actor actor;

 private:
  void settle() const {
    for (int quiet = 0; quiet < 3;)
      quiet = worker_.progress().expect("progress") > 0 ? 0 : quiet + 1;
  }

  static Task<void> serve(Endpoint peer) {
    auto exact = peer.recv_exact(1, Buffer::allocate(100).expect("allocate"));
    auto tensor = peer.recv_tensor(2);
    auto streamed = peer.stream().read_exact(Buffer::allocate(100).expect("allocate"));
    auto reply = peer.call(1, Bytes());
    auto sending = peer.send_sync(1, Buffer::copy_of("for the peer to fetch"));
    auto flushed = peer.flush();
    while (true) {
      const auto frames = co_await peer.recv_frames(any_tag);
      if (!frames) break;
    }
  }

  static inline int count = 0;
  std::string name_ = fmt::format("@ferry-fuzz-{}-{}", ::getpid(), ++count);
  Worker worker_;
  Region region_;
  Listener listener_;
  std::string key_secret_;
};

// Never destroyed, so the order of exit handlers does not matter.
Victim& victim(bool with_secret = false) {
  static auto* const open = new Victim({});
  if (!with_secret) return *open;
  static auto* const guarded = new Victim(Config().set("secret", "not in the input"));
  return *guarded;
}

std::vector<std::string> handshake_seeds() {
  const std::string plain = testing::plain_handshake();
  std::string shared = plain + pack(std::uint16_t{26}) + std::string(26, '\0');
  shared.replace(shared.find("tcp"), 3, "shm").erase(plain.size() - 2, 2);
  const std::string tls = plain.substr(0, 12) + std::string("\1\26\3\1\0\55\1\0\0\51\3\3", 12) +
                          std::string(33, '\0') + std::string("\0\2\23\1\1\0", 6);
  return {plain, shared, tls};
}

std::vector<std::string> frame_seeds() {
  using enum FrameKind;
  constexpr std::uint64_t eight = 8;
  const std::string word(8, 'w');
  const auto announced = [](std::uint64_t tag, std::uint64_t size) {
    return frame(announce, tag, raw(Announcement{size, 0, {}}) + label(0, Layout::plain, ""));
  };
  return {
      frame(eager, 1, "small") + frame(flush, 1) + frame(close, 0) + frame(ack, 1, raw(Ack{2, 2})),
      announced(1, 100) + frame(chunk, 0, std::string(100, 'c')) + announced(5, 9) +
          frame(revoke, 1),
      frame(fetch, 1, pack(std::uint64_t{21})) + frame(credit, 0, raw(Credit{4096, 1, 1})),
      frame(decline, 1, pack(Refusal::rejected, Errc::not_found, std::string_view("why"))),
      frame(eager_labelled, 1, label(2, Layout::plain, "header", 7) + "a call") +
          frame(eager_labelled, 1,
                label(4, Layout::failure, pack(Errc::refused, std::string_view("no")))),
      frame(eager_labelled, 3,
            label(0, Layout::multipart, "") + pack(std::uint64_t{1}, eight) + word),
      frame(eager_labelled, 2,
            label(0, Layout::tensor,
                  pack(ElementType::uint8, std::uint8_t{0}, std::uint16_t{0}, 1U, eight)) +
                word),
      frame(FrameKind{7}, 0, "stream") + frame(FrameKind{7}, 1) + frame(FrameKind{3}, 2, "probed"),
      frame(open, 0, std::string(key_placeholder) + std::string(sizeof(OpenRequest) - 16, '\0')) +
          frame(put, 8, word) + frame(get, 0, pack(eight)) +
          frame(atomic, 8, pack(eight, eight, std::uint64_t{0x801})) + frame(nudge, 0) +
          frame(forget, 0)};
}

// Pieces behind a 16-bit length. One whose first byte is above 127 is a buffer, and others packets.
void feed_actors(std::string_view input) {
  std::string bytes = testing::plain_handshake();
  for (std::string piece; take_field(input, piece);) {
    const bool attached = !piece.empty() && (piece[0] & 0x80) != 0;
    const std::string header =
        attached ? piece.substr(1, static_cast<std::size_t>(piece[0] & 0x7f)) : "";
    bytes += frame(FrameKind::eager_labelled, attached ? 1 : 0,
                   label(2, Layout::plain, header) + piece.substr(attached ? header.size() + 1 : 0),
                   actor_channel);
  }
  victim().visit(bytes);
}

std::vector<std::string> actor_seeds() {
  const Context other = Context::create().expect("start");
  const auto piece = [&other](const Packet& packet) {
    PacketWriter writer;
    writer.write(system_of(other), packet).expect("write a packet");
    return pack(std::string_view(reinterpret_cast<const char*>(writer.bytes().data()),
                                 writer.bytes().size()));
  };
  const ActorKey target{victim().actor.id()};
  const std::string start =
      piece({PacketKind::hello, {1 << 20}, {0, system_of(other).node()}, caf_wire_version}) +
      piece({PacketKind::lookup,
             {},
             {},
             1,
             "mirror",
             caf::make_message(caf::actor_id{0}, caf::node_id())}) +
      piece({PacketKind::watch, target});
  const auto message = [&](auto... values) {
    return piece({PacketKind::message,
                  target,
                  {7},
                  caf::make_message_id(1).integer_value(),
                  "",
                  caf::make_message(values...)});
  };
  return {
      start + message(std::int32_t{1}) + piece({PacketKind::consumed, {}, {7}, 100}),
      start + message(std::string("text"), actor_of(other)) + piece({PacketKind::release, target}),
      start + pack(std::string_view("\x81\2buffer")) + message(Bytes::copy_of("buffer")),
      start + piece({PacketKind::link, target, {7}}) + piece({PacketKind::unlink, target, {7}}) +
          piece({PacketKind::down, {}, {7}, 0, "", caf::make_message(caf::error())}),
      start + piece({PacketKind::spawn, {}, {}, 2, "type", caf::make_message(1.5)}) +
          piece({PacketKind::cancel, {}, {}, 2})};
}

}  // namespace

Target handshake_target() {
  const auto feed = [](std::string_view input) {
    victim(input.size() > 12 && input[12] == 1).visit(std::string(input));
  };
  return {"handshake", feed, handshake_seeds};
}

Target frames_target() {
  const auto feed = [](std::string_view input) {
    victim().visit(testing::plain_handshake().append(input));
  };
  return {"frames", feed, frame_seeds};
}

Target actors_target() { return {"actors", feed_actors, actor_seeds}; }

}  // namespace ferry::fuzzing
