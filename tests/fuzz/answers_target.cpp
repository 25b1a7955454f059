// The side that asks: an endpoint with every kind of operation pending, whose peer is the input.
//
// An input's first byte picks the wire version by its lowest bit. The rest is pieces behind a
// 16-bit length, which arrive one after another. A piece of one byte cancels the operation that it
// numbers.

#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <ferry/ferry.hpp>

#include "actors/worker/regions/key.hpp"
#include "core/os/socket.hpp"
#include "protocol/handshake/handshake.hpp"
#include "protocol/rma/memory_frames.hpp"
#include "tests/fuzz/frame_bytes.hpp"
#include "tests/fuzz/targets.hpp"
#include "tests/support/raw_socket.hpp"
#include "tests/support/wire_version_1.hpp"

namespace ferry::fuzzing {
namespace {

using namespace detail;

constexpr std::size_t asked_region_size = 4096;
constexpr std::size_t announced_size = 70'000;

std::string newest_handshake() {
  Hello hello;
  hello.context = {1, 1};
  hello.heartbeat_timeout = std::chrono::hours(1);
  hello.transports = {"tcp"};
  // An empty message follows, which asks for the link.
  return encode_preamble(Guard::open) + pack(encode(hello)) + std::string(2, '\0');
}

std::string answer_to_open(std::uint64_t accesses, const RemoteKey& key = {}) {
  Opened terms{};
  terms.size = asked_region_size;
  terms.rights = Rights::read_write;
  terms.key = key;
  return frame(FrameKind::got, 0, raw(terms)) + frame(FrameKind::done, accesses);
}

class Asker {
 public:
  void play(std::string_view input) {
    const bool newest = !input.empty() && (input[0] & 1) != 0;
    input.remove_prefix(input.empty() ? 0 : 1);
    socket_ = SocketAddress::unix_path(name_).and_then(start_connect).expect("connect");
    deliver(newest ? newest_handshake() : testing::plain_handshake());
    {
      const Endpoint peer = listener_.accept().timeout(patience).wait().expect("accept");
      auto opened = peer.open(key_for({1, 2})).timeout(patience);
      deliver(answer_to_open(1));
      access(opened.wait().expect("open"));
      keep(peer.open(key_for({3, 4})).then([this](const Result<RemoteRegion>& remote) {
        if (remote) access(*remote);
      }));
      exchange_messages(peer);
      deliver({});
      for (std::string piece; take_field(input, piece);) {
        if (piece.size() == 1)
          pending_[static_cast<std::uint8_t>(piece[0]) % pending_.size()].cancel();
        deliver(piece.size() == 1 ? "" : piece);
      }
      socket_ = {};
      await_all();
    }
    run_until_quiet();
  }

 private:
  static constexpr std::chrono::seconds patience{20};

  static Buffer buffer_of(std::size_t size) { return Buffer::allocate(size).expect("allocate"); }

  template <class T, class E>
  void keep(Future<T, E> future) {
    pending_.push_back(std::move(future).then([](const Result<T, E>& /*outcome*/) {}));
  }

  // The seeds answer these five in this order.
  void access(const RemoteRegion& remote) {
    const std::array ranges{Transfer{0, 0, 8}, Transfer{8, 64, 8}};
    keep(remote.put(0, buffer_of(8), Signal{8}));
    keep(remote.get_into(0, buffer_of(8)));
    keep(remote.atomic<std::uint64_t>(8, AtomicOp::add, 1));
    keep(remote.get_batch(local_, ranges, Signal{8}));
    keep(remote.put_batch(local_, ranges));
  }

  void exchange_messages(const Endpoint& peer) {
    keep(peer.send_sync(1, buffer_of(4)));
    keep(peer.send(2, buffer_of(announced_size)));
    keep(peer.send_copy(3, "small"));
    keep(peer.call(5, Bytes::copy_of("ask")));
    keep(peer.am_send_copy(6, "active"));
    keep(peer.stream().write(buffer_of(16)));
    keep(peer.recv_into(1, buffer_of(4)));
    keep(peer.recv("name"));
    keep(peer.recv_tensor(2));
    keep(peer.recv_frames(3));
    keep(peer.probe(4));
    keep(peer.stream().read_exact(buffer_of(100)));
    keep(peer.flush());
    // More than the first credit, so that some of these wait for more.
    for (int count = 0; count < 4; ++count) keep(peer.send(7, buffer_of(largest_inline_body)));
    keep(peer.fence());
  }

  // An operation that outlives its connection would wait for ever. More may be added meanwhile.
  void await_all() {
    const TimePoint deadline = Clock::now() + patience;
    while (!std::ranges::all_of(pending_, &Future<void>::ready)) {
      if (Clock::now() > deadline)
        panic("a fuzz target found a fault", "an operation has outlived its connection");
      run_until_quiet();
    }
    pending_.clear();
  }

  // What the endpoint sends is read and dropped, so that its link has room.
  void deliver(std::string_view bytes) {
    ::send(socket_.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL);
    do {
      run_until_quiet();
    } while (::recv(socket_.get(), dropped_.data(), dropped_.size(), 0) > 0);
  }

  void run_until_quiet() const {
    for (int quiet = 0; quiet < 3;)
      quiet = worker_.progress().expect("progress") > 0 ? 0 : quiet + 1;
  }

  Context context_ = Context::create(Config().set("log_level", "off").set("max_message_size", "1M"))
                         .expect("start");
  Worker worker_ = context_.local_worker().expect("make a worker");
  Region local_ = worker_.expose(buffer_of(16));
  std::string name_ = fmt::format("@ferry-fuzz-answers-{}", ::getpid());
  Listener listener_ = worker_.listen("unix:" + name_).wait().expect("listen");
  Fd socket_;
  std::vector<char> dropped_ = std::vector<char>(std::size_t{1} << 18);
  std::vector<Future<void>> pending_;
};

void feed_answers(std::string_view input) {
  // Never destroyed, so the order of exit handlers does not matter.
  static auto* const asker = new Asker;
  asker->play(input);
}

/// Answers the five accesses that follow `before` others.
std::vector<std::string> answers_to_accesses(std::uint64_t before) {
  const std::string got = frame(FrameKind::got, 0, "eight by");
  const auto done = [before](std::uint64_t more) { return frame(FrameKind::done, before + more); };
  return {done(1), got + done(2), got + done(3), got, got + done(5)};
}

/// What only version 2 can answer. The sends that wait for credit are in channel 0.
std::vector<std::string> answers_with_lanes() {
  using enum FrameKind;
  const std::uint64_t lane = LaneId(LaneId::Kind::tags, 0).number();
  const Credit plenty{1 << 20, 16, Credit::calls_may_pass};
  return {frame(lane_credit, lane, raw(LaneCredit{plenty, 1})),
          frame(credit, 1 << 20, raw(plenty)),
          frame(ping, 0),
          frame(lane_request, lane, pack(std::uint64_t{1})),
          frame(lane_release, lane),
          frame(credit_return, 0, raw(Credit{512, 1, 0})),
          frame(first_optional, 0, "unknown"),
          frame(pong, 0)};
}

std::vector<std::string> answer_seeds() {
  namespace v1 = testing::version_1;
  using Pieces = std::vector<std::string>;
  const auto then = [](Pieces first, const Pieces& second) {
    first.insert(first.end(), second.begin(), second.end());
    return first;
  };
  const auto recorded = [](auto... digits) { return Pieces{v1::bytes_in(digits)...}; };
  const Pieces accesses = answers_to_accesses(1);
  const std::string denied = v1::bytes_in(v1::denied);
  const std::vector<Pieces> scripts{
      then(then(accesses, {answer_to_open(7)}), answers_to_accesses(7)),
      then(accesses, {answer_to_open(7, {4096, 1, 1})}),
      {"\1", "\5", denied + frame(FrameKind::done, 2), v1::bytes_in(v1::revoked), denied},
      then(recorded(v1::fetch), {frame(FrameKind::fetch, 1, pack(std::uint64_t{announced_size})),
                                 v1::bytes_in(v1::credit)}),
      then(then(accesses, {answer_to_open(7)}), recorded(v1::fetch, v1::decline, v1::ack)),
      recorded(v1::reply, v1::eager_name, v1::tensor, v1::two_frames, v1::eager_stream, v1::close),
      answers_with_lanes(),
      then(recorded(v1::announce), {"\14", "\7", v1::bytes_in(v1::chunk)}),
      recorded(v1::fetch_in_place, v1::taken, v1::help, v1::copied, v1::unmapped, v1::placed)};
  std::vector<std::string> seeds;
  for (const Pieces& script : scripts) {
    std::string pieces;
    for (const std::string& piece : script) pieces += pack(piece);
    for (const char version : {'\0', '\1'}) seeds.push_back(version + pieces);
  }
  return seeds;
}

}  // namespace

Target answers_target() { return {"answers", feed_answers, answer_seeds}; }

}  // namespace ferry::fuzzing
